"""Ray's AWS provider always opens ssh to the world, and gives workers no role. This one mends both."""

import copy
import json
import time
from collections.abc import Iterator
from typing import Any

import boto3
import botocore.session
from botocore.validate import ParamValidator
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

from cluster.errors import Findings, unknown_key, unknown_name
from cluster.launch.options import ssh_range

IAM_DELAY = 15
"""Seconds until EC2 knows of a new instance profile."""


class Provider(AWSNodeProvider):
    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = copy.deepcopy(cluster_config)
        session = boto3.Session(region_name=config["provider"]["region"])
        _give_roles(session.client("iam"), config)
        node_types = config["available_node_types"]
        own = {"SecurityGroupIds", "NetworkInterfaces", "LaunchTemplate"}
        managed = [name for name in node_types if own.isdisjoint(node_types[name]["node_config"])]
        config = AWSNodeProvider.bootstrap_config(config)
        # Ray has made the group by now, and has started no node in it yet.
        node_configs = [config["available_node_types"][name]["node_config"] for name in managed]
        groups = {group for node_config in node_configs for group in node_config["SecurityGroupIds"]}
        config["provider"]["ssh_groups"] = sorted(groups)
        _admit(config["provider"])
        return config

    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        """Every `ray up` calls this. It skips `bootstrap_config` for a file that it has seen before."""
        _admit(cluster_config["provider"])
        return cluster_config


def check_place(provider: dict[str, Any]) -> Findings:
    session = botocore.session.get_session()
    partitions = session.get_available_partitions()
    regions = [region for each in partitions for region in session.get_available_regions("ec2", each)]
    return Findings(warnings=unknown_name("provider.region", provider["region"], regions, "boto3"))


def check_node(where: str, node_config: dict[str, Any]) -> Findings:
    """What EC2 would refuse, by the description of its API that botocore carries, and disks that stay."""
    ec2 = botocore.session.get_session().get_service_model("ec2")
    request = ec2.operation_model("RunInstances").input_shape
    known = [*request.members, "SubnetIds"]
    found = Findings([unknown_key(where, key, known) for key in node_config if key not in known])
    given = {key: value for key, value in node_config.items() if key in request.members}
    report = ParamValidator().validate({"MinCount": 1, "MaxCount": 1, **given}, request)
    if report.has_errors():
        return found + Findings([f"{where}: {line}" for line in report.generate_report().splitlines()])
    for place, value, allowed in _choices(where, given, request):
        if place == f"{where}.InstanceType":
            found.warnings += unknown_name(place, value, allowed, "boto3")
        elif value not in allowed:
            found.problems.append(f"{place}: {value!r} is not one of {', '.join(allowed)}")
    found.warnings += [
        f"{where}: the disk {disk.get('DeviceName')} outlives its node; set DeleteOnTermination: true"
        for disk in given.get("BlockDeviceMappings", ())
        if disk.get("Ebs", {}).get("DeleteOnTermination") is False
    ]
    return found


def image_of(node_config: dict[str, Any]) -> str:
    return str(node_config.get("ImageId", ""))


def _choices(where: str, value: Any, shape: Any) -> Iterator[tuple[str, str, list[str]]]:
    """Each value that is one of a list of names. botocore's own check passes any text."""
    if shape.type_name == "structure":
        for key, item in value.items():
            yield from _choices(f"{where}.{key}", item, shape.members[key])
    elif shape.type_name == "list":
        for item in value:
            yield from _choices(where, item, shape.member)
    elif getattr(shape, "enum", None):
        yield where, value, shape.enum


def _admit(provider: dict[str, Any]) -> None:
    ec2 = boto3.Session(region_name=provider["region"]).client("ec2")
    for group in provider.get("ssh_groups", ()):
        _limit_ssh(ec2, group, {ssh_range(text) for text in provider["ssh_from"]})


def _limit_ssh(ec2: Any, group: str, ranges: set[str]) -> None:
    def rule(cidrs: set[str]) -> list[dict[str, Any]]:
        allowed = [{"CidrIp": cidr} for cidr in sorted(cidrs)]
        return [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": allowed}]

    rules = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]
    present = {
        allowed["CidrIp"]
        for found in rules
        if (found.get("FromPort"), found.get("ToPort")) == (22, 22)
        for allowed in found["IpRanges"]
    }
    if present - ranges:
        ec2.revoke_security_group_ingress(GroupId=group, IpPermissions=rule(present - ranges))
    if ranges - present:
        ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=rule(ranges - present))


def _give_roles(iam: Any, config: dict[str, Any]) -> None:
    """Workers may use the buckets. The head may also start and end this cluster's nodes."""
    cluster = config["cluster_name"]
    head, worker = f"episweep-{cluster}-head", f"episweep-{cluster}-worker"
    buckets = [f"arn:aws:s3:::{bucket}" for bucket in config["provider"].get("buckets") or ["*"]]
    storage = [
        _allow(["s3:ListBucket", "s3:GetBucketLocation"], buckets),
        _allow(
            ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"],
            [f"{bucket}/*" for bucket in buckets],
        ),
    ]
    scaling = [
        _allow(["ec2:Describe*", "ec2:RunInstances", "ec2:CreateTags"], ["*"]),
        _allow(["ec2:TerminateInstances", "ec2:StopInstances", "ec2:StartInstances"], ["*"])
        | {"Condition": {"StringEquals": {"aws:ResourceTag/ray-cluster-name": cluster}}},
        _allow(["iam:PassRole"], [f"arn:aws:iam::*:role/{worker}"]),
        _allow(["iam:CreateServiceLinkedRole"], ["*"])
        | {"Condition": {"StringEquals": {"iam:AWSServiceName": "spot.amazonaws.com"}}},
        _allow(["ssm:GetParameters"], ["arn:aws:ssm:*::parameter/aws/service/*"]),
    ]
    created = False
    for name, node_type in config["available_node_types"].items():
        if "IamInstanceProfile" not in node_type["node_config"]:
            role, rights = (
                (head, storage + scaling) if name == config["head_node_type"] else (worker, storage)
            )
            created |= _put_profile(iam, role, rights)
            node_type["node_config"]["IamInstanceProfile"] = {"Name": role}
    if created:
        time.sleep(IAM_DELAY)


def _allow(actions: list[str], resources: list[str]) -> dict[str, Any]:
    return {"Effect": "Allow", "Action": actions, "Resource": resources}


def _put_profile(iam: Any, name: str, rights: list[dict[str, Any]]) -> bool:
    """Make or update a role and its instance profile. Return whether the profile is new."""

    def policy(statements: list[dict[str, Any]]) -> str:
        return json.dumps({"Version": "2012-10-17", "Statement": statements})

    trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    try:
        iam.get_role(RoleName=name)
    except iam.exceptions.NoSuchEntityException:
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=policy([trust]))
    iam.put_role_policy(RoleName=name, PolicyName="episweep", PolicyDocument=policy(rights))
    try:
        profile = iam.get_instance_profile(InstanceProfileName=name)
    except iam.exceptions.NoSuchEntityException:
        profile = iam.create_instance_profile(InstanceProfileName=name)
    if profile["InstanceProfile"]["Roles"]:
        return False
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    return True
