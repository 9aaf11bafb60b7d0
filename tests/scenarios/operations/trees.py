"""A tree with every setting that slurm_accounts knows."""

_LIMITS = {
    **{"GrpJobs": 11, "GrpJobsAccrue": 12, "GrpSubmitJobs": 13, "GrpWall": "2-0", "MaxWall": 90, "MinPrioThresh": 14},
    **{"GrpTRES": "cpu=15,mem=1500M", "GrpTRESMins": "cpu=1048576", "GrpTRESRunMins": "gres/gpu=17"},
    **{"MaxTRESPerJob": "node=18,mem=1T", "MaxTRESPerNode": "cpu=19", "MaxTRESMinsPerJob": "billing=20"},
}
ASSOCIATION = {**_LIMITS, "Priority": 21, "MaxJobs": 22, "MaxJobsAccrue": 23, "MaxSubmitJobs": 0}
EVERYTHING = {
    "qos": {
        "High": {
            **_LIMITS,
            **{"Priority": 100, "Flags": ["denyonlimit", "NoDecay"], "GraceTime": 90, "Description": "A | B, c=d"},
            **{"Preempt": "normal", "PreemptMode": "requeue", "PreemptExemptTime": "10:30", "UsageFactor": 2.5},
            **{"UsageThreshold": 0.5, "LimitFactor": 2, "MinTRES": "cpu=1", "MaxJobsPU": 31, "MaxJobsPA": 32},
            **{"MaxSubmitJobsPU": 33, "MaxSubmitJobsPA": 34, "MaxJobsAccruePU": 35, "MaxJobsAccruePA": 36},
            **{"MaxTRESPU": "cpu=37", "MaxTRESPA": "cpu=38", "MaxTRESRunMinsPU": "cpu=39"},
            "MaxTRESRunMinsPA": "cpu=40",
        }
    },
    "accounts": {
        "leaf": {"Parent": "trunk", "QOS": "+short", "users": {"daemon": {"Fairshare": "parent"}, "admin": None}},
        "trunk": {
            **ASSOCIATION,
            **{"Description": "The Trunk", "Organization": "Trees", "QOS": "normal,high", "DefaultQOS": "high"},
            "users": {"daemon": [ASSOCIATION, {"Partition": "main", "MaxJobs": 2, "QOS": "high"}]},
        },
    },
    "users": {"daemon": {"DefaultAccount": "trunk", "AdminLevel": "operator"}, "admin": {"DefaultAccount": "leaf"}},
}
