site_name: sklearn-acl
site_dir: build/docs
use_directory_urls: false  # so that the site opens from disk

theme:
  name: readthedocs
  highlightjs: false  # it would load from another host; Pygments does the job
  navigation_depth: 2

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guide:
      - Choosing ε and a threat: threats.md
      - The encoder: encoder.md
      - Searching: model-selection.md
      - Reports and the cost of evasion: reports.md
      - Saving and serving: saving.md
      - Scaling: scaling.md
  - Reference:
      - What each model gets: models.md
      - Attacks: attacks.md
      - API: api.md
  - Evidence:
      - Benchmarks: benchmarks.md
      - The paper: paper.md
  - Contributing:
      - Architecture: design.md

exclude_docs: |
  *.py
  __pycache__/

extra_css:
  - style.css

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
