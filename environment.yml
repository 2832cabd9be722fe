# Python, PyTorch and FAISS come from conda-forge, where they share one OpenMP. pip adds the rest.
name: memlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13
  - faiss-cpu>=1.10
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
