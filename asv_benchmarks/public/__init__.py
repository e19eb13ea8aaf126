"""Whole jobs on public data, beside the tools that users pick."""

from .labels import MANY_TAGS, TAGS
from .queries import SEARCH
from .tables import TABLES
from .text import ENTITIES

PANELS = [TABLES, ENTITIES, MANY_TAGS, TAGS, SEARCH]
