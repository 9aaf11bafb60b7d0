"""Writes the seconds of each task to the file that TRIMTAB_TASK_TIMES names. Tasks of the same name are added up."""

import json
import os
import time
from collections import Counter
from pathlib import Path

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME, CALLBACK_NEEDS_ENABLED = 2.0, "aggregate", "task_times", True

    def __init__(self):
        super().__init__()
        self._seconds, self._task, self._since = Counter(), "", time.monotonic()

    def _begin(self, task):
        now = time.monotonic()
        self._seconds[self._task] += now - self._since
        self._task, self._since = task, now

    def v2_playbook_on_task_start(self, task, *_args, **_kwargs):
        self._begin(task.name)

    def v2_playbook_on_stats(self, _stats):
        self._begin("")
        del self._seconds[""]
        Path(os.environ["TRIMTAB_TASK_TIMES"]).write_text(json.dumps(self._seconds))
