# conda gives Python. The libraries come from pip, at the versions in pyproject.toml.
name: memlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - pip
  - pip:
      - --editable .[test]
