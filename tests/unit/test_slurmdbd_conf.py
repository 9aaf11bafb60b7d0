"""slurmdbd.conf as people save it."""

from ansible_collections.trimtab.hpc.plugins.module_utils._backup.database import Database
from ansible_collections.trimtab.hpc.plugins.module_utils._slurmconf.slurmdbd import (
    accounting_port,
    accounting_settings,
)


def test_the_last_line_counts_in_any_case_with_quotes_escapes_and_crlf(tmp_path):
    conf = tmp_path / "slurmdbd.conf"
    conf.write_bytes(b'DbdPort=1\r\n dbdport = 7031 # ours\r\n#DbdPort=2\r\nLogFile="/a b"\r\nStoragePass=x\\#y\r\n')
    assert accounting_settings(conf) == {"dbdport": "7031", "logfile": "/a b", "storagepass": "x#y"}
    assert accounting_port(accounting_settings(conf)) == 7031
    assert accounting_port({}) == 6819


def test_a_comment_in_latin_1_does_not_stop_a_backup(tmp_path):
    conf = tmp_path / "slurmdbd.conf"
    conf.write_bytes(b"# J\xfcrgen\nStorageLoc=accounts\n")
    assert Database(conf).name == "accounts"
