from rs_imagery import distinct_stems


def test_results_of_images_with_one_stem_get_names_of_their_own(tmp_path):
    paths = ["x/a.tif", "x/A.png", "y/x/a.tif", "x/x-a-tif.png", "x/b.tif"]
    stems = distinct_stems([tmp_path / path for path in paths])
    assert stems == distinct_stems([tmp_path / path for path in reversed(paths)])
    assert [stems[tmp_path / path] for path in paths] == [
        "x-a-tif-2",
        "x-A-png",
        "x-a-tif-3",
        "x-a-tif",
        "b",
    ]
