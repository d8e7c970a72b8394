# Written by `episweep cluster init gcp`. It holds no secret, and is yours to edit.
#
#   episweep cluster check gcp.yaml
#   ray up gcp.yaml
#   episweep cluster submit STUDY --out gs://BUCKET/NAME --deadline 8h --down --cluster gcp.yaml
#   episweep pull gs://BUCKET/NAME --to results
#
# --down takes the cluster down when the study ends. To do so by hand: ray down gcp.yaml

cluster_name: "episweep"
auth_mode: token

# What it can cost: workers start when trials wait for them, and end after this long without one.
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: external
  # Ray's GCP provider, with ssh open to `ssh_from` alone, and workers that may use Cloud Storage.
  module: cluster.providers.gcp.Provider
  project_id: "my-project"
  region: "us-central1"
  availability_zone: "us-central1-a"
  ssh_from: ["203.0.113.0/24"]
  cache_stopped_nodes: false
  # The head takes the cluster down after this long with no job, unless it holds the only copy of results.
  idle_head_minutes: 60  # 0 is never.
  # For an hour on demand; spot costs less. Check them: `check` and --max-cost count with them.
  prices: {"n2-standard-4": 0.195, "g2-standard-8": 0.854}

auth:
  ssh_user: "ubuntu"

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the search, and no trials.
    node_config:
      machineType: "n2-standard-4"
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 80
            diskType: pd-balanced
            sourceImage: "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580"
      networkInterfaces:
        - network: global/networks/default
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
  worker:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: "g2-standard-8"
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 80
            diskType: pd-balanced
            sourceImage: "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580"
      networkInterfaces:
        - network: global/networks/default
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      scheduling:
        onHostMaintenance: TERMINATE
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        automaticRestart: false

# Your install of episweep and its versions. After changing it: `episweep cluster pack`, then `ray up`.
file_mounts:
  ~/.episweep/episweep/install: "~/gcp.install"

setup_commands:
  - "bash ~/.episweep/episweep/install/setup_node.sh new gcp"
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
