"""The tagger's configuration, checked the same way on the controller and on the head node, and its IAM policy."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import TrimtabError
from .units import parse_duration

CONFIG_VERSION = 1
MAX_TAGS = 50
DEFAULT_KEYS = {
    "user": "aws-parallelcluster-username",
    "job": "aws-parallelcluster-jobid",
    "partition": "aws-parallelcluster-partition",
    "account": "aws-parallelcluster-account",
}
# AWS, ParallelCluster, Kubernetes and people find their instances by these.
_RESERVED = re.compile(r"(name|queuename|(aws|parallelcluster|eks|sagemaker):.*|(kubernetes|k8s)\.io/.*)", re.I)
_KEY = re.compile(r"[\w+=.:/@-]([\w +=.:/@-]{0,126}[\w+=.:/@-])?")
_DURATIONS = {"min_interval": 0.1, "poll_interval": 0.1, "reconcile_interval": 1}  # The least of each, in seconds.


@dataclass(frozen=True)
class TaggerConfig:
    mode: str = "hook"
    keys: Mapping[str, str] = field(default_factory=DEFAULT_KEYS.copy)
    comment_keys: tuple[str, ...] = ()
    instance_tags: Mapping[str, str] = field(default_factory=dict)
    vpc_id: str = ""
    region: str = ""
    endpoint_url: str = ""
    min_interval: float = 1
    poll_interval: float = 10
    reconcile_interval: float = 60
    metrics_address: str = "127.0.0.1"
    metrics_port: int = 9741
    slurm_conf: str = ""
    spool_dir: str = "/var/spool/trimtab"
    state_dir: str = "/var/lib/trimtab-tagger"
    python: str = ""
    user: str = ""
    environment_file: str = ""

    @property
    def all_keys(self) -> list[str]:
        return [*self.keys.values(), *self.comment_keys]


def parse_tagger_config(document: Mapping[str, Any]) -> TaggerConfig:
    """Check a configuration and fill in its defaults. A null setting is an absent one."""
    known = [setting.name for setting in fields(TaggerConfig)]
    settings = {}
    for name, value in document.items():
        _require_known(name, known, "setting")
        if value is not None:
            settings[name] = _convert(name, value)
    config = TaggerConfig(**settings)
    if config.mode not in ("hook", "poll"):
        raise TrimtabError(f"mode is {config.mode!r}; it must be hook or poll")
    if config.endpoint_url and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", config.endpoint_url):
        raise TrimtabError("endpoint_url must look like https://HOST[:PORT]")
    if not re.fullmatch(r"[a-z0-9-]*", config.region):
        raise TrimtabError(f"region is {config.region!r}; write it like us-east-1")
    _check_keys(config)
    return config


def _require_known(name: str, known: list[str], what: str) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(str(name).lower(), known, 1)
        hint = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(known)}"
        raise TrimtabError(f"there is no {what} named {name!r}; {hint}")


def _convert(name: str, value: Any) -> Any:
    if name in _DURATIONS:
        seconds = parse_duration(value)
        if seconds < _DURATIONS[name]:
            raise TrimtabError(f"{name} must be at least {_DURATIONS[name]} s")
        return seconds
    if name == "metrics_port":
        if not re.fullmatch(r"[0-9]{1,5}", str(value)) or int(value) > 65535:
            raise TrimtabError(f"metrics_port is {value!r}; it must be a port number, or 0 for no metrics")
        return int(value)
    if name == "comment_keys":
        if not isinstance(value, (list, tuple)):
            raise TrimtabError("comment_keys must be a list of tag keys")
        return tuple(_text(name, key) for key in value)
    if name in ("keys", "instance_tags"):
        return _mapping(name, value)
    return _text(name, value).lower() if name in ("mode", "region", "vpc_id") else _text(name, value)


def _mapping(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise TrimtabError(f"{name} must be a mapping")
    if name == "instance_tags":
        return {_text(name, key): _text(name, tag) for key, tag in value.items()}
    for fact in value:
        _require_known(fact, list(DEFAULT_KEYS), "entry of keys")
    return {fact: _text(name, key) for fact, key in {**DEFAULT_KEYS, **value}.items() if key}


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int)):
        raise TrimtabError(f"{name} holds {value!r} where text is needed; put it in quotes")
    return str(value).strip()


def _check_keys(config: TaggerConfig) -> None:
    folded = [key.casefold() for key in config.all_keys]
    if not 0 < len(folded) <= MAX_TAGS:
        raise TrimtabError(f"keys and comment_keys name {len(folded)} tags; name from 1 to {MAX_TAGS}")
    for key in config.all_keys:
        if not _KEY.fullmatch(key):
            raise TrimtabError(f"{key!r} is not a tag key: use 1 to 128 letters, digits, spaces or any of _+-=.:/@")
        if _RESERVED.fullmatch(key) or key in config.instance_tags:
            raise TrimtabError(f"the tag {key} identifies instances, so jobs may not write it")
        if folded.count(key.casefold()) > 1:
            raise TrimtabError(f"the tag key {key} is named twice in keys and comment_keys")


def iam_policy(config: TaggerConfig) -> dict[str, Any]:
    """The least that the tagger needs: to list instances, and to write its own keys on this cluster's."""
    partitions = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}
    partition = next((name for start, name in partitions.items() if config.region.startswith(start)), "aws")
    condition: dict[str, Any] = {
        "ForAllValues:StringEquals": {"aws:TagKeys": sorted(config.all_keys)},
        # ForAllValues also passes a request with no keys, and such a DeleteTags removes every tag.
        "Null": {"aws:TagKeys": "false"},
    }
    if config.instance_tags:
        condition["StringEquals"] = {f"aws:ResourceTag/{key}": value for key, value in config.instance_tags.items()}
    return {
        "Version": "2012-10-17",
        "Statement": [
            {"Sid": "FindInstances", "Effect": "Allow", "Action": "ec2:DescribeInstances", "Resource": "*"},
            {
                "Sid": "WriteJobTags",
                "Effect": "Allow",
                "Action": ["ec2:CreateTags", "ec2:DeleteTags"],
                "Resource": f"arn:{partition}:ec2:{config.region or '*'}:*:instance/*",
                "Condition": condition,
            },
        ],
    }
