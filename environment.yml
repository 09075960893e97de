# The conda route, with a CPU-only PyTorch on every platform:
#     conda env create -f environment.yml && conda activate loopcraft
# The pins live in pyproject.toml, and a test holds these to them.
name: loopcraft
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  - numpy=2.4.6
  - pip
  - pip:
      - apache-tvm==0.27.0.post1
      - apache-tvm-ffi==0.1.14.post1
      - -e .[gpu,llm,peers,tune,web]
