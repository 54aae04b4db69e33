"""Processing images in groups."""

from rs_engine.loading.image_groups import for_each_image
from rs_imagery import DataError, write_demo_dataset


def test_a_bad_image_does_not_cost_the_others_of_its_group(tmp_path):
    write_demo_dataset(tmp_path, train=4, val=0)
    images = sorted(tmp_path.glob("train/images/*"))
    images[0].write_bytes(b"no picture")
    sizes = []

    def work(group, rasters, _):
        sizes.append(len(group))
        if images[2] in group:
            raise DataError("too coarse")
        return [raster.path for raster in rasters]

    done, failed = for_each_image(images, "", work, batch_pixels=2**24)
    assert (done, sizes) == ([images[1], images[3]], [3, 1, 1, 1])
    assert (images[0].name in failed[0], failed[1]) == (True, "too coarse")
