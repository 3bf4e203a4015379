site_name: kinlearn
site_description: Learning from related data
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
nav:
  - Start here: index.md
  - Walk-throughs:
      - Grouped prediction: walkthroughs/groups.md
      - Forecasting: walkthroughs/series.md
      - A trial: walkthroughs/trial.md
      - A rate table: walkthroughs/rate-table.md
      - Multi-task SVMs: walkthroughs/svms.md
      - Transfer Lasso: walkthroughs/transfer-lasso.md
      - Randomized PCA and CCA: walkthroughs/pca-cca.md
      - Online learning: walkthroughs/shared-loss.md
  - Guides:
      - Choosing a model: choosing.md
      - Validation: validation.md
      - Forecasting: forecasting.md
      - Rate tables and scorecards: rating.md
      - Evaluating a model: evaluation.md
      - A refresh for sign-off: refresh.md
      - Into production: production.md
  - The families:
      - Mixed models: mixed.md
      - Labels, zeros and dispersion: families.md
      - Means, contrasts and tests: inference.md
      - A model for each group: multitask.md
      - Transfer Lasso: transfer.md
      - Randomized components: components.md
      - Online learning: online.md
  - Reference:
      - Commands: commands.md
      - Reports: reports.md
      - Thresholds and limits: thresholds.md
      - Warnings and refusals: messages.md
      - Files and compatibility: files.md
      - Scaling: scaling.md
      - API: api.md
  - Benchmarks:
      - Method: benchmarks/README.md
      - Honesty: benchmarks/honesty.md
      - Mixed models: benchmarks/mixed.md
      - Means, contrasts and tests: benchmarks/inference.md
      - Repeated measures: benchmarks/repeated.md
      - Labels, zeros and dispersion: benchmarks/families.md
      - Curves and trees: benchmarks/shapes.md
      - Forecasts: benchmarks/forecasts.md
      - Multi-task models: benchmarks/multitask.md
      - Transfer Lasso: benchmarks/transfer.md
      - Refreshes: benchmarks/refresh.md
      - Scoring: benchmarks/production.md
      - Randomized components: benchmarks/components.md
      - Online learning: benchmarks/online.md
      - Scaling: benchmarks/scaling.md
      - A billion rows, estimated: benchmarks/estimate.md
  - Architecture: architecture.md
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            inherited_members: true
            filters: ["!^_"]
