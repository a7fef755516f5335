site_name: spectral_diff
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - problems.md
  - operators.md
  - samplers.md
  - ranking.md
  - rules.md
  - study.md
  - tuning.md
  - truth.md
  - audit.md
  - clients.md
  - deblur.md
  - commands.md
  - files.md
  - large.md
  - mathematics.md
  - poster.md
  - benchmarks.md
  - api.md
  - internals.md
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
