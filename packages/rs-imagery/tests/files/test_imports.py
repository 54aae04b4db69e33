import subprocess
import sys

PROGRAM = """
import pkgutil, sys, rs_imagery.files as files
for module in pkgutil.iter_modules(files.__path__, "rs_imagery.files."):
    __import__(module.name)
print("rs_imagery.files.record" in sys.modules, *{"numpy", "rasterio", "torch"} & set(sys.modules))
"""


def test_checking_a_path_needs_no_large_library():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["True"]
