"""A compute node, as the controller shows it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from .node_reasons import Reason, parse_reason
from .scontrol_output import node_states

# No machine stands behind the node, so its last address may be another machine's by now.
POWERED_OFF = frozenset({"POWERED_DOWN", "POWERING_DOWN", "FUTURE"})
# No slurmd is expected to answer, and that is no fault.
ASLEEP = POWERED_OFF | {"POWERING_UP", "REBOOT_ISSUED"}
# An admin, a health check or Slurm itself has taken the node out. It has a reason.
OUT_OF_SERVICE = frozenset({"DOWN", "DRAIN", "FAIL"})
# The controller has not heard from the node since one of them started, or no longer does.
SILENT = frozenset({"UNKNOWN", "NOT_RESPONDING"})
# The node has less hardware than slurm.conf says. Slurm 20.11 has the shorter spelling.
MISREGISTERED = frozenset({"INVALID_REG", "INVAL"})
BUSY = frozenset({"ALLOCATED", "MIXED", "COMPLETING"})
REBOOTING = frozenset({"REBOOT_REQUESTED", "REBOOT_ISSUED"})
DYNAMIC = frozenset({"DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"})


@dataclass(frozen=True)
class Node:
    """One record of `scontrol show nodes`. `fields` has every value as printed, for those that lack a property."""

    fields: Mapping[str, str]

    @property
    def name(self) -> str:
        return self.fields["NodeName"]

    @property
    def hostname(self) -> str:
        return self.field("NodeHostName") or self.name

    @property
    def address(self) -> str:
        """Where the controller reaches slurmd: an IP address or a name."""
        return self.field("NodeAddr") or self.name

    @property
    def port(self) -> int | None:
        """slurmd's port, if it differs from SlurmdPort."""
        return self._number("Port")

    @property
    def partitions(self) -> list[str]:
        return self._list("Partitions")

    @property
    def features(self) -> list[str]:
        return self._list("AvailableFeatures")

    @property
    def gres(self) -> str:
        return self.field("Gres")

    @property
    def usable_cpus(self) -> int:
        """The CPUs that jobs can have, which excludes specialised cores."""
        return self._number("CPUEfctv") or self._number("CPUTot") or 0

    @property
    def memory(self) -> int:
        """RealMemory, in MiB."""
        return self._number("RealMemory") or 0

    @property
    def instance_id(self) -> str:
        return self.field("InstanceId")

    @property
    def booted_at(self) -> int | None:
        return self._number("BootTime")

    @property
    def slurmd_started_at(self) -> int | None:
        return self._number("SlurmdStartTime")

    @property
    def resumes_at(self) -> int | None:
        """When Slurm will return it to service, if it was taken out with ResumeAfter."""
        return self._number("ResumeAfterTime")

    @cached_property
    def states(self) -> frozenset[str]:
        """Its base state and its flags, in the spelling of current Slurm."""
        return frozenset(node_states(self.fields))

    @cached_property
    def reason(self) -> Reason:
        return parse_reason(self.fields)

    @property
    def reason_set_at(self) -> int | None:
        return int(self.reason.when) if self.reason.when.isdecimal() else None

    @property
    def stamped_reason(self) -> str:
        """The reason as admins know it from scontrol, with who set it and the local time."""
        text, user, when = self.reason
        if self.reason_set_at is not None:
            when = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(self.reason_set_at))
        return f"{text} [{user}@{when}]" if user else text

    @property
    def is_powered_off(self) -> bool:
        return bool(self.states & POWERED_OFF)

    @property
    def is_powered_down(self) -> bool:
        """Whether power saving has finished turning it off."""
        return "POWERED_DOWN" in self.states

    @property
    def is_power_down_requested(self) -> bool:
        return "POWER_DOWN" in self.states

    @property
    def is_asleep(self) -> bool:
        """Whether it is powered off, or is booting at Slurm's request."""
        return bool(self.states & ASLEEP)

    @property
    def is_out_of_service(self) -> bool:
        return bool(self.states & OUT_OF_SERVICE)

    @property
    def is_drained(self) -> bool:
        """Whether it takes no new job because of a drain. It may still run older ones."""
        return "DRAIN" in self.states

    @property
    def is_down(self) -> bool:
        return "DOWN" in self.states

    @property
    def is_failing(self) -> bool:
        """Whether an admin has marked it as expected to fail soon."""
        return "FAIL" in self.states

    @property
    def is_in_maintenance(self) -> bool:
        """Whether it is in a reservation with the flag MAINT."""
        return "MAINTENANCE" in self.states

    @property
    def is_not_responding(self) -> bool:
        """Whether slurmd has failed to answer. Unlike `is_silent`, this leaves out a node that was not yet asked."""
        return "NOT_RESPONDING" in self.states

    @property
    def is_silent(self) -> bool:
        return bool(self.states & SILENT)

    @property
    def is_misregistered(self) -> bool:
        return bool(self.states & MISREGISTERED)

    @property
    def is_busy(self) -> bool:
        return bool(self.states & BUSY)

    @property
    def is_rebooting(self) -> bool:
        """Whether a reboot has been asked for or is under way."""
        return bool(self.states & REBOOTING)

    @property
    def is_reboot_requested(self) -> bool:
        """Whether a reboot has been asked for and has not begun, so that it can still be cancelled."""
        return "REBOOT_REQUESTED" in self.states

    @property
    def is_reboot_issued(self) -> bool:
        """Whether Slurm has told it to reboot, and waits for it to come back."""
        return "REBOOT_ISSUED" in self.states

    @property
    def is_dynamic(self) -> bool:
        """Whether it has added itself to the cluster, and so has no line in slurm.conf."""
        return bool(self.states & DYNAMIC)

    @property
    def is_cloud(self) -> bool:
        return "CLOUD" in self.states

    @property
    def was_never_started(self) -> bool:
        """Whether it is a cloud node with no instance yet. Without power saving, 22.05 shows such a node as idle."""
        return self.is_cloud and self.fields.get("SlurmdStartTime") == "None" and self.booted_at is None

    def field(self, key: str) -> str:
        """Returns a value as printed, or an empty string if Slurm has none."""
        value = self.fields.get(key, "")
        return "" if value == "(null)" else value

    def _number(self, key: str) -> int | None:
        value = self.field(key)
        return int(value) if value.isdecimal() else None

    def _list(self, key: str) -> list[str]:
        return [item for item in self.field(key).split(",") if item]
