# For `ray up`, from the checkout's root, once YOUR_BUCKET and YOUR_AMI are filled in. README.md has the steps.
# iam-head.json repeats the cluster's name and the workers' instance types, and allows only spot workers.
cluster_name: vqa-ray
auth_mode: token  # The launcher copies ~/.ray/auth_token to each node over SSH.
max_workers: 8
idle_timeout_minutes: 5

# The launcher makes a security group that admits SSH, and anything from its own members.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # A stopped head's disk would still be billed, and holds nothing that the bucket lacks.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # Its cores are for the job's driver and MLflow.
    max_workers: 0
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image YOUR_AMI
      IamInstanceProfile: {Name: vqa-ray-head}  # Else the launcher makes a role with all of EC2 and S3.
      MetadataOptions: &metadata {HttpTokens: required, HttpPutResponseHopLimit: 1}
      # Any node may hold a copy of a job's features.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, VolumeType: gp3, Throughput: 500, Encrypted: true, DeleteOnTermination: true}
  gpu:
    resources: {CPU: 16, GPU: 1}
    min_workers: 0
    max_workers: 4
    node_config: &worker
      InstanceType: g6.4xlarge  # Many cores to a GPU, because they decode for it.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: vqa-ray-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk
  cpu:
    resources: {CPU: 16}
    min_workers: 0
    max_workers: 4
    node_config:
      <<: *worker
      InstanceType: m6a.4xlarge

file_mounts:
  ~/vqa-ray/vqa_ray-0.1.0-py3-none-any.whl: dist/vqa_ray-0.1.0-py3-none-any.whl
  ~/vqa-ray/constraints.txt: cluster/constraints.txt

# Every command from here on runs again at each `ray up`. The launcher's own would install a nightly Ray.
setup_commands:
  - |
    cat > ~/vqa-ray/environment <<'END'
    export VQA_RAY_WORKSPACE=s3://YOUR_BUCKET/workspace AWS_DEFAULT_REGION=us-east-1
    export AWS_METADATA_SERVICE_NUM_ATTEMPTS=10 AWS_METADATA_SERVICE_TIMEOUT=5  # A new node's workers all ask for the role at once.
    export PATH=$HOME/vqa-ray/venv/bin:$PATH
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL= MLFLOW_DISABLE_TELEMETRY=true HF_HUB_DISABLE_TELEMETRY=1
    END
  - grep -q vqa-ray/environment ~/.bashrc || echo '. ~/vqa-ray/environment' >> ~/.bashrc
  # A new machine's own updates hold apt's locks for a while.
  - |
    for attempt in $(seq 60); do
      sudo apt-get update -qq && sudo DEBIAN_FRONTEND=noninteractive apt-get install -qq python3-venv && exit
      sleep 5
    done
    exit 1
  - python3 -m venv ~/vqa-ray/uv && ~/vqa-ray/uv/bin/pip install --quiet uv==0.14.1
  - test -d ~/vqa-ray/venv || ~/vqa-ray/uv/bin/uv venv --python 3.14.8 ~/vqa-ray/venv
  - >-
    ~/vqa-ray/uv/bin/uv pip install --python ~/vqa-ray/venv --compile-bytecode --reinstall-package vqa-ray
    --constraints ~/vqa-ray/constraints.txt ~/vqa-ray/vqa_ray-0.1.0-py3-none-any.whl
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - sudo systemctl stop vqa-ray-mlflow || true
  # At shutdown it is stopped before the network, so that its last changes reach the bucket.
  - >-
    sudo systemd-run --unit=vqa-ray-mlflow --collect --uid=ubuntu --working-directory="$HOME"
    --property=After=network-online.target --property=KillMode=mixed --property=Restart=always --property=RestartSec=10
    bash -c '. ~/vqa-ray/environment && exec vqa-ray ui --host 0.0.0.0 --port 5000'
  - curl --fail --silent --retry 60 --retry-delay 3 --retry-connrefused http://127.0.0.1:5000/health
  # The launcher exports OMP_NUM_THREADS=1, which Ray would keep for tasks of any size.
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS; export MLFLOW_TRACKING_URI=http://$(hostname -I | cut -d' ' -f1):5000;
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS; export MLFLOW_TRACKING_URI=http://$RAY_HEAD_IP:5000;
    ray start --address=$RAY_HEAD_IP:6379
