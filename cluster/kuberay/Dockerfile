# From the checkout's root: docker build --file cluster/kuberay/Dockerfile --tag IMAGE .
# torch's wheels bring CUDA's libraries, and the node brings the driver.
FROM python:3.14.8-slim-bookworm

# KubeRay's readiness probe of a serving worker runs wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/vqa-ray
# In a layer of their own, so that a change of the code does not install 6 GB again.
COPY cluster/constraints.txt ./
RUN pip install --no-cache-dir --requirement constraints.txt

COPY pyproject.toml README.md ./
COPY vqa_ray vqa_ray
COPY jobs jobs
COPY tune_spaces tune_spaces
RUN pip install --no-cache-dir --constraint constraints.txt . && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
# Without this file a head asks the cloud metadata addresses where it is, even with its reports off.
RUN echo 'provider: {type: kuberay}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" MLFLOW_DISABLE_TELEMETRY=true HF_HUB_DISABLE_TELEMETRY=1
