"""What people praise and complain about, over any number of reviews."""

from pyopinion.summary.reviews import summarize
from pyopinion.summary.types import Aspect, Group, Quote, Summary

__all__ = ["Aspect", "Group", "Quote", "Summary", "summarize"]
