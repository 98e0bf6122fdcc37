"""Opens format 1, which releases 0.1.0 and 0.2.0 wrote.

Those pickles name private classes in modules that have since moved. Each such name now
leads to a stand-in that only collects the fields. The family's file here turns those
into format 2, so it depends on record tags and on no class.
"""

from sk_tempered._storage.migration.format1 import completion, glm, imputer, saem
from sk_tempered._storage.migration.format1.registry import install, upgrade

__all__ = ["completion", "glm", "imputer", "install", "saem", "upgrade"]
