import os

import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._bootstrap.publish import require_roots_alone


@pytest.mark.parametrize(("owner", "mode"), [(1000, 0o755), (0, 0o775), (0, 0o757)])
def test_a_folder_below_one_that_a_user_can_change_is_refused(tmp_path, owner, mode):
    require_roots_alone(tmp_path / "new" / "trimtab")
    tmp_path.chmod(mode)
    os.chown(tmp_path, owner, 0)
    with pytest.raises(TrimtabError, match=f"can change {tmp_path}$"):
        require_roots_alone(tmp_path / "new" / "trimtab")


def test_a_sticky_folder_may_hold_it_but_not_be_it(tmp_path):
    tmp_path.chmod(0o1777)
    require_roots_alone(tmp_path / "trimtab")
    with pytest.raises(TrimtabError):
        require_roots_alone(tmp_path)
