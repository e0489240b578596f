"""The import contracts order the packages. This covers their insides, and imports for typing."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other():
    graph = grimp.build_graph("ensprompt_chains", "evaluators", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    assert "ensprompt_chains.errors" in imports["evaluators.terminal"]
    TopologicalSorter(imports).prepare()  # Raises a CycleError that names the modules.


def test_scoring_a_chain_does_not_wait_for_the_classifiers_libraries():
    code = "import sys; from evaluators import evaluate; sys.exit('sklearn' in sys.modules)"

    subprocess.run([sys.executable, "-c", code], check=True)
