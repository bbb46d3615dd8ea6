# The champions on Ray Serve, for a cluster that outlives the command:
#   VQA_RAY_WORKSPACE=/path/to/workspace serve run serve/config.yaml
proxy_location: HeadOnly
http_options:
  # Serve's own default is every interface. Before you change this, set VQA_RAY_TOKEN.
  host: 127.0.0.1
  port: 8000
applications:
  - name: vqa-ray
    import_path: vqa_ray.serving.app:build
    args:
      workspace: null  # VQA_RAY_WORKSPACE, or else ./workspace.
      models: []  # The champions named after the tasks; or [my-captioner, vqa/3].
      threads: 1
    deployments:
      - name: Endpoints
        num_replicas: 1
        ray_actor_options:
          num_cpus: 1
          num_gpus: 0
