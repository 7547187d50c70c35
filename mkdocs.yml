site_name: kerasrec
exclude_docs: "*.py"
watch: [kerasrec]

theme:
  name: readthedocs
  # It would be fetched from another host. Pygments colours the code instead.
  highlightjs: false

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_overloads: false
            show_source: false
            unwrap_annotated: true
            show_bases: false
            filters: ["!^_"]

nav:
  - index.md
  - tutorial.md
  - recipes.md
  - Loading:
      - formats.md
      - formats-folders.md
      - formats-tables.md
      - formats-detection.md
      - formats-masks.md
      - formats-labelling.md
      - formats-huggingface.md
      - formats-webdataset.md
      - formats-records.md
      - sources.md
      - options.md
  - Checking:
      - checks.md
      - duplicates.md
      - report.md
  - Training:
      - classes.md
      - splits.md
      - sampling.md
      - augmentation.md
  - Tasks:
      - multilabel.md
      - regression.md
      - pairs.md
      - keypoints.md
      - segmentation.md
      - kerashub.md
  - Using a model:
      - evaluation.md
      - preprocessor.md
      - prediction.md
  - Your own source:
      - builders.md
      - features.md
      - readers.md
  - Speed and scale:
      - caching.md
      - performance.md
      - scale.md
  - Other tools:
      - cli.md
      - converting.md
      - migration.md
  - API reference:
      - api/kerasrec.md
      - api/options.md
      - api/augment.md
      - api/callbacks.md
      - api/features.md
      - api/readers.md
      - api/records.md
      - api/testing.md
  - Background:
      - limits.md
      - store.md
      - architecture.md
