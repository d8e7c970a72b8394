# Written by `episweep cluster init ssh`. It holds no secret, and is yours to edit.
#
#   episweep cluster check ssh.yaml
#   ray up ssh.yaml
#   episweep cluster submit STUDY --out OUT --cluster ssh.yaml
#   episweep pull ssh.yaml --to results
#   ray down ssh.yaml

cluster_name: "episweep"
auth_mode: token

# The machines' own firewall decides who may reach ssh and Ray's ports.
provider:
  type: local
  head_ip: "gpu1"
  worker_ips: ["gpu2", "gpu3"]

min_workers: 2
max_workers: 2

# `ray up` copies this key to the head, which logs in to the workers with it. Use one made for that.
auth:
  ssh_user: "me"
  ssh_private_key: "~/.ssh/lab"

# Your install of episweep and its versions. After changing it: `episweep cluster pack`, then `ray up`.
file_mounts:
  ~/.episweep/episweep/install: "~/ssh.install"

setup_commands:
  - "bash ~/.episweep/episweep/install/setup_node.sh new ''"
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on loopback only; episweep reaches it through ssh.
# While a job runs, `ray up` does not restart Ray.
head_start_ray_commands:
  - >-
    . ~/.episweep/episweep/activate.sh && if ! python -P -m cluster.onhead.busy; then ray stop &&
    EPISWEEP_GPUS=1 ray start --head --port=6379 --node-ip-address=gpu1
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml ; fi
worker_start_ray_commands:
  - . ~/.episweep/episweep/activate.sh && ray stop
  - . ~/.episweep/episweep/activate.sh && ray start --address=gpu1:6379
