# The Dagster instance of every project. With [cluster], dagster.cluster.yaml replaces some of these tables.
telemetry:
  enabled: false
# Keeps Dagster's own events off the terminal; they still reach the run log.
python_logs:
  python_log_level: INFO
nux:
  enabled: false

instance_class:
  module: ko_edu_dagster.orchestration.instance.partition_pools
  class: PartitionPoolInstance

run_launcher:
  module: ko_edu_dagster.orchestration.instance.run_launcher
  class: HealthCheckedRunLauncher

run_queue:
  dequeue_interval_seconds: 1

# Two runs a pool: while one shard has the GPU, the next is prepared and waits on the engine's lock.
concurrency:
  runs:
    max_concurrent_runs: -1
  pools:
    granularity: run
    default_limit: 2

run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  start_timeout_seconds: 120
  cancel_timeout_seconds: 60

run_retries:
  enabled: true
  max_retries: 2

# Our own log goes to the event log. Capturing stdout as well would cost every run two more processes.
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
