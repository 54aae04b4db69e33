"""The hold-out: keeping the data that a model is scored on apart from the data that it learns.

A dataset's `val` split is used, apart from whatever it shares with `train`. Without one, about
a fifth of each class's objects are held out, in whole images where possible. Images that are copies
of each other or that overlap form a *group*, and a group stays on one side. A group that is too
large for that is cut, with an unused buffer between its two sides. The same files always give the
same split.

`rule.hold_out` runs the steps, and these modules do them:

| Step | Module |
|---|---|
| Recognise copies, from their names or their pixels | `copies` |
| Recognise tiles of a larger image, from their names or their pixels | `tiles` |
| Combine those with georeferences, to know where each image comes from | `origins` |
| Group the images, and remove from one side what the other shows | `overlaps` |
| Cut the groups that are too large | `cuts` |
| Choose a fifth of each class from the groups or the blocks | `shares` |
| Record both sides in the model file, so that nothing learned is scored later | `learned` |
| Work out the split of a run or a model from the first release | `first_release` |
"""
