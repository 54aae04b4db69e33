"""The rules that decide when a crowded image is searched again, and with how many proposals.

Three caps limit a search: on the anchors of each pyramid level that enter NMS, on the proposals
that leave it, and on the detections. In a crowded image, any of them could drop real objects.
docs/background/fgaa-fpn.md explains the rules.
"""

from typing import NamedTuple

CONFIDENT = 0.3
"""The score above which a detection counts as an object."""
SURE = 0.4
"""The score that a detection must exceed for its image to go past a cap.

An untrained head seldom gives such a score.
"""

# With fewer proposals than this for each object, some objects get none.
PROPOSALS_PER_OBJECT = 10
# An image is crowded above this many likely anchors. One object has about 30, so without this
# floor a few objects would fill a low cap.
_CROWD = 1000
# Each proposal needs this many pixels, which bounds the work of a model that sees objects anywhere.
_PIXELS_PER_PROPOSAL = 16


class Tally(NamedTuple):
    """The caps and the counts of one search of one image.

    An anchor is *likely* if the RPN gives it an objectness above 0.5.

    Attributes:

    - `proposal_cap`: the most proposals that the search was allowed.
    - `level_cap`: the most anchors of each pyramid level that could enter NMS.
    - `found`: the number of detections.
    - `confident` and `sure`: the numbers of detections that score above `CONFIDENT` and `SURE`.
    - `likely`: the number of likely anchors.
    - `likely_in_a_level`: the number of likely anchors in the level that has the most.
    - `likely_survivors`: the number of likely anchors that survived NMS.
    """

    proposal_cap: int
    level_cap: int
    found: int
    confident: int
    sure: int
    likely: int
    likely_in_a_level: int
    likely_survivors: int

    def next_count(self, max_proposals: int, pixels: int) -> int | None:
        """Return the number of proposals for the next search, or None if this search was enough.

        `pixels` is the image's area. A search may always grow to `max_proposals`, and past that
        only if it has a sure detection.
        """
        ample = 2 * PROPOSALS_PER_OBJECT * self.confident
        if self._may_grow(max_proposals):
            return min(ample, max_proposals)
        if not self.sure or not (self._lacks_proposals or self._dropped_likely_anchors):
            return None
        # With as many proposals as there are likely anchors, no cap can drop one of those.
        count = min(max(ample, self.likely), pixels // _PIXELS_PER_PROPOSAL)
        return count if count > min(self.proposal_cap, self.level_cap) else None

    def is_replaced_by(self, later: "Tally", max_proposals: int) -> bool:
        """Return whether the detections of a `later` search replace those of this one.

        A search that went past a cap must find more objects. So an image that lost nothing at the
        caps keeps its first result, which for an imported model is the same as mmrotate's.
        """
        return self._may_grow(max_proposals) or later.confident > self.confident

    def detections_kept(self, max_detections: int) -> int:
        """Return how many of the highest-scoring detections to keep.

        That is `max_detections`. With a sure detection, it is at least twice the number of
        confident ones.
        """
        return max(max_detections, 2 * self.confident) if self.sure else max_detections

    def _may_grow(self, max_proposals: int) -> bool:
        return self._lacks_proposals and self.proposal_cap < max_proposals

    @property
    def _lacks_proposals(self) -> bool:
        return self.proposal_cap < PROPOSALS_PER_OBJECT * self.confident

    @property
    def _dropped_likely_anchors(self) -> bool:
        """Whether the image is crowded, and a cap dropped likely anchors before or after NMS.

        Clear objects can then take all the proposals, and leave none for fainter ones.
        """
        before_nms = self.likely_in_a_level > self.level_cap
        return self.likely > _CROWD and (before_nms or self.likely_survivors > self.proposal_cap)
