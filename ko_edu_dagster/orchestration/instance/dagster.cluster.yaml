storage:
  postgres:
    postgres_url:
      env: KO_EDU_POSTGRES_URL

run_launcher:
  module: ko_edu_dagster.orchestration.instance.celery_launcher
  class: ClusterRunLauncher
  config:
    broker:
      env: KO_EDU_REDIS_URL
    backend:
      env: KO_EDU_REDIS_URL
    default_queue: cpu

# A launched run may wait for a worker, so it gets longer to start than on one machine.
run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  start_timeout_seconds: 3600
  cancel_timeout_seconds: 60
