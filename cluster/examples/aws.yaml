# Written by `episweep cluster init aws`. It holds no secret, and is yours to edit.
#
#   episweep cluster check aws.yaml
#   ray up aws.yaml
#   episweep cluster submit STUDY --out s3://my-results/NAME --deadline 8h --down --cluster aws.yaml
#   episweep pull s3://my-results/NAME --to results
#
# --down takes the cluster down when the study ends. To do so by hand: ray down aws.yaml

cluster_name: "episweep"
auth_mode: token

# What it can cost: workers start when trials wait for them, and end after this long without one.
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: external
  # Ray's AWS provider, with ssh open to `ssh_from` alone, and roles that let every node use S3.
  module: cluster.providers.aws.Provider
  region: "us-east-1"
  buckets: ["my-results"]  # With none named, the nodes may use all of the account's.
  ssh_from: ["203.0.113.0/24"]
  cache_stopped_nodes: false
  # The head takes the cluster down after this long with no job, unless it holds the only copy of results.
  idle_head_minutes: 60  # 0 is never.
  # For an hour on demand; spot costs less. Check them: `check` and --max-cost count with them.
  prices: {"m6i.xlarge": 0.192, "g5.xlarge": 1.006}

auth:
  ssh_user: "ubuntu"

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the search, and no trials.
    node_config:
      InstanceType: "m6i.xlarge"
      ImageId: "resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
  worker:
    min_workers: 0
    max_workers: 4
    resources: {}  # Ray looks them up.
    node_config:
      InstanceType: "g5.xlarge"
      ImageId: "resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
      InstanceMarketOptions: {MarketType: spot}

# Your install of episweep and its versions. After changing it: `episweep cluster pack`, then `ray up`.
file_mounts:
  ~/.episweep/episweep/install: "~/aws.install"

setup_commands:
  - "bash ~/.episweep/episweep/install/setup_node.sh new aws"
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on loopback only; episweep reaches it through ssh.
# While a job runs, `ray up` does not restart Ray.
head_start_ray_commands:
  - . ~/.episweep/episweep/activate.sh && python -P -m cluster.onhead.idle
  - >-
    . ~/.episweep/episweep/activate.sh && if ! python -P -m cluster.onhead.busy; then ray stop &&
    EPISWEEP_GPUS=1 ray start --head --port=6379 --num-cpus=0 --num-gpus=0
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml ; fi
worker_start_ray_commands:
  - . ~/.episweep/episweep/activate.sh && ray stop
  - . ~/.episweep/episweep/activate.sh && ray start --address=$RAY_HEAD_IP:6379

# Ray has no defaults for an external provider.
upscaling_speed: 1.0
docker: {}
initialization_commands: []
cluster_synced_files: []
file_mounts_sync_continuously: false
rsync_exclude: []
rsync_filter: []
