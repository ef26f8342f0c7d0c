from pyopinion.model import load

__all__ = ["load"]
