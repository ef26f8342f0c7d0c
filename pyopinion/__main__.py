import sys

from pyopinion.cli.main import main

sys.exit(main())
