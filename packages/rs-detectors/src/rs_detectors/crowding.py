"""Telling that a search of an image was cut short, and how many proposals the next one needs.

Three caps lie between the anchors and the result: on the anchors that each level brings to NMS, on
the proposals that leave it, and on the detections. None may cost an image its objects.
"""

from typing import NamedTuple

CONFIDENT = 0.3
"""A detection that scores more than this counts as an object."""
SURE = 0.4
"""Only an image with a score above this goes past a cap. An untrained head seldom gives one."""

_PROPOSALS_PER_OBJECT = 10  # With fewer, some objects get none.
_CROWD = 1000  # likely anchors. An object has about 30, so a few objects can fill a low cap.
_PIXELS_PER_PROPOSAL = 16  # at least, which bounds the work of a model that sees objects anywhere


class Tally(NamedTuple):
    """What one search of an image was allowed, and what it came upon."""

    proposal_cap: int
    level_cap: int  # on the anchors of each level
    found: int
    confident: int
    sure: int
    likely: int  # anchors that the RPN rates more probably objects than not
    likely_in_a_level: int  # in the level that has the most
    likely_survivors: int  # of NMS

    def next_count(self, max_proposals: int, pixels: int) -> int | None:
        """Return the number of proposals to search with next, or None if this search will do."""
        ample = 2 * _PROPOSALS_PER_OBJECT * self.confident
        if self._may_grow(max_proposals):
            return min(ample, max_proposals)
        if not self.sure or not (self._lacks_proposals or self._dropped_likely_anchors):
            return None
        # With as many proposals as there are likely anchors, no cap can drop one of those.
        count = min(max(ample, self.likely), pixels // _PIXELS_PER_PROPOSAL)
        return count if count > min(self.proposal_cap, self.level_cap) else None

    def gives_way_to(self, later: "Tally", max_proposals: int) -> bool:
        """Return whether a `later` search's detections take the place of this one's.

        A search that went past a cap must show more objects. So an image that lost nothing keeps
        the result of its caps, which for an imported model is mmrotate's.
        """
        return self._may_grow(max_proposals) or later.confident > self.confident

    def detections_kept(self, max_detections: int) -> int:
        """Return how many of the best to keep. A crowd keeps a weak one for each confident one."""
        return max(max_detections, 2 * self.confident) if self.sure else max_detections

    def _may_grow(self, max_proposals: int) -> bool:
        return self._lacks_proposals and self.proposal_cap < max_proposals

    @property
    def _lacks_proposals(self) -> bool:
        return self.proposal_cap < _PROPOSALS_PER_OBJECT * self.confident

    @property
    def _dropped_likely_anchors(self) -> bool:
        """Distinct objects can take all the proposals, and leave none to fainter ones."""
        before_nms = self.likely_in_a_level > self.level_cap
        return self.likely > _CROWD and (before_nms or self.likely_survivors > self.proposal_cap)
