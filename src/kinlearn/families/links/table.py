"""The table of links, by the names that `--link` takes."""

from kinlearn.families.links.cloglog import ComplementaryLogLog
from kinlearn.families.links.identity import Identity
from kinlearn.families.links.link import Link
from kinlearn.families.links.log import Log
from kinlearn.families.links.logit import Logit
from kinlearn.families.links.probit import Probit

LINKS: dict[str, Link] = {
    link.name: link for link in (Identity(), Log(), Logit(), Probit(), ComplementaryLogLog())
}
PROBABILITY_LINKS = tuple(name for name, link in LINKS.items() if link.is_probability)
