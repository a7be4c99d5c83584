load_from:
  - python_module:
      module_name: ko_edu_dagster.definitions
      location_name: ko-edu
