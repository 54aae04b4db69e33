import hashlib

from rs_imagery import fingerprint


def test_a_fingerprint_is_what_stored_models_hold(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert fingerprint(tmp_path / "a") == hashlib.sha256(b"3abcabc").hexdigest()[:16]
