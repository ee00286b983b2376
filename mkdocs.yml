site_name: stream-nb
site_dir: build/site
strict: true
# So that the built site also opens from a folder.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Start: [start/getting-started.md, how-to/start-from-class-names.md]
  - With logs: [how-to/label-events.md, how-to/backtests.md, how-to/python.md]
  - Live:
      - how-to/operations.md
      - how-to/review-queue.md
      - how-to/change-a-model.md
      - how-to/tenants.md
      - how-to/deployment.md
      - runbook.md
  - Concepts: [concepts/model.md, concepts/labels.md, concepts/recovery.md, concepts/sizing.md]
  - Reference:
      - reference/settings.md
      - reference/events.md
      - reference/formats.md
      - reference/sources.md
      - reference/model-files.md
      - reference/metrics.md
      - reference/clients.md
      - reference/security.md
      - benchmarks.md
