# A model of the AWS CLI, since 194 real ones do not fit on one machine: 0.4 s to start, then up to five tries.
PATH=/usr/bin:/bin

ec2() {
    local form="Version=2016-11-15&$1" reply try
    [ -e /shared/ec2-endpoint ] || return
    sleep 0.4
    for try in 0 1 2 3 4; do
        exec 3<>"/dev/tcp/$(</shared/ec2-endpoint)"
        printf '%s\r\n' 'POST / HTTP/1.0' 'Content-Type: application/x-www-form-urlencoded' \
            'Authorization: AWS4-HMAC-SHA256 Credential=model/20250101/us-east-1/ec2/aws4_request' \
            "Content-Length: ${#form}" '' >&3
        printf %s "$form" >&3
        read -r -d '' reply <&3
        [[ $reply == HTTP/1.?\ 200* ]] && echo "$reply" && return
        sleep "$((RANDOM % (1 << try))).$((RANDOM % 10))"
    done
    return 1
}

instance_of() {
    local address
    read -r address _ < <(getent hosts "$1")
    [[ $(ec2 "Action=DescribeInstances&Filter.1.Name=private-ip-address&Filter.1.Value.1=$address") =~ \<instanceId\>([^<]+) ]] &&
        echo "${BASH_REMATCH[1]}"
}

tag() {
    ec2 "Action=CreateTags&ResourceId.1=$1&Tag.1.Key=aws-parallelcluster-jobid&Tag.1.Value=$SLURM_JOB_ID" >/dev/null
}
