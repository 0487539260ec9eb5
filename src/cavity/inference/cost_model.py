"""The cost model: the seconds that one core takes for each unit of work, and the price of an answer.

Times are predicted from counts, never read off a clock, so that the same question always gets the same answer.
"""

import math
from dataclasses import dataclass

from cavity._core.budget import format_bytes
from cavity._simd.rings import SIMD_WIDTH

# The junction tree: an entry of a bucket's product or of a factor, a bucket, a slice, and a slice sent to a worker.
TABLE_ENTRY, FILLING_ENTRY, BUCKET, SLICE, SENDING_SLICE = 4e-9, 1e-8, 2e-6, 3e-4, 0.05
# An entry in a sweep over temperatures, for each number of lanes to try. The narrow form saves memory.
MOMENT_ENTRY = {2 * SIMD_WIDTH: 4e-8, 1: 2.5e-8}
# In SIMD lanes, this many temperatures with their moments take as long as one plain run of the junction tree.
TEMPERATURES_PER_RUN = 2
# A forest of small tables is worth its linear time at any size, so each variable adds this to a sweep's time.
FOREST_VARIABLE = 1e-5
# Cutting a network down to some variables' ancestors and planning that, and the same for each variable of the whole.
PIECE, PIECE_VARIABLE = 1e-3, 2e-6
# The search for an elimination order.
ORDERING_STEP, ORDERING_TRIAL = 1e-8, 1.5e-4

# Mini-buckets and join graphs: planning them, for each edge of the graph, and then one pass.
CLUSTERING_EDGE = 4e-6
CLUSTER_ENTRY = 1.2e-8
# A sweep that maximises takes as long as this many plain ones.
MAXIMISING_SWEEPS = 2.5

# An entry of a message, in the two passes over a forest and in a sweep of BP.
TREE_ENTRY, MESSAGE_ENTRY = 3.2e-8, 2e-9
# Setting a run of BP up and finishing it, and the same in sweeps.
BP_RUN, BP_RUN_SWEEPS = 3e-4, 5
# The first sweep of the linear bounds and of a resumed run of BP, neither of which can be cut short.
BOUNDING_EDGE, RESUMING_EDGE = 3e-7, 1e-7
# Linearising BP and finding its eigenvalues, for each entry of the Jacobian.
SLOPE = 1.2e-8
# A sweep of max-product, and reading a state off its messages.
MAX_PRODUCT_ENTRY, DECODING_SEND, DECODING_ENTRY = 2e-9, 1.2e-7, 1.2e-9

# The search for a best state: setting replicas up and sweeping them a few times, crossing two, and weighing the answer.
STARTING_EDGE, CROSSING_EDGE, CLOSING_EDGE = 8e-8, 1e-8, 3e-8
METROPOLIS_SPIN, METROPOLIS_BOND, METROPOLIS_LOOKUP = 4e-9, 1e-9, 2e-8
REPAIR_STEP, REPAIR_LOOKUP = 1.2e-7, 7e-9

# Gibbs sampling: a sweep of single variables, and setting a block up.
GIBBS_STATE, GIBBS_LOOKUP, GIBBS_BLOCK, GIBBS_BLOCK_EDGE = 1.2e-8, 6e-9, 1e-3, 1e-8

# Boundary matrix-product states.
# Seconds for a row of a sweep or a strip, a site, an entry of its matrices, and a multiplication in them.
LATTICE_ROW, LATTICE_SITE, LATTICE_ENTRY, LATTICE_PRODUCT = 2e-5, 2e-7, 1.5e-9, 4.5e-11
# An entry of a bond's table, in weighing or gauging the grid, and an entry and a site in one sweep for its gauge.
GRID_ENTRY, GAUGE_ENTRY, GAUGE_SITE = 4e-8, 2.3e-8, 1.1e-7

# Determinants.
# The first look at a graph, for each bond.
PFAFFIAN_LOOKING_BOND = 4e-8
# Reading, drawing and dissecting: once, for each bond in the plane, and for each on a torus.
PFAFFIAN_PLANNING, PFAFFIAN_PLANNING_BOND, PFAFFIAN_PLANNING_TORUS_BOND = 2e-3, 1.2e-6, 2.5e-6
# One evaluation: once, for each bond, for each entry that a step goes through, and for each entry of a root.
PFAFFIAN_EVALUATION, PFAFFIAN_EVALUATION_BOND, PFAFFIAN_EVALUATION_ENTRY, PFAFFIAN_ROOT_ENTRY = (
    2e-4,
    5e-7,
    1.5e-10,
    3e-8,
)
# One Pfaffian of a product of spins: once, and for each entry.
PFAFFIAN_PRODUCT, PFAFFIAN_PRODUCT_ENTRY = 1.5e-5, 6e-9

# Parallel tempering.
# Seconds for 32 replicas. In a sweep: a bit, a state of another variable, a bond (for each such state), a variable of a
# parity or a table, an entry of a small table, and a look-up. Then a variable in weighing or observing.
TEMPERING_BIT, TEMPERING_STATE, TEMPERING_BOND, TEMPERING_MEMBER = 1.1e-8, 1e-8, 1e-9, 1.3e-9
TEMPERING_ENTRY, TEMPERING_LOOKUP, TEMPERING_WEIGHING, TEMPERING_OBSERVING = 6e-10, 1.2e-8, 8e-9, 1.2e-8
# The rest of a step, for each group of 32 rungs and each pair of groups; a call; a run's round; an edge's terms.
TEMPERING_STEP, TEMPERING_MIXTURE, TEMPERING_CALL, TEMPERING_ROUND = 4.5e-6, 6e-7, 5e-5, 6e-4
TEMPERING_EXPANDING_EDGE = 2e-7
# Trading clusters among 32 replicas, for each variable.
TEMPERING_TRADING = 6e-8

# Annealing an order.
# The seconds for a move, for each variable that it reads, and for setting a round up.
ANNEALING_MOVE, ANNEALING_VARIABLE, ANNEALING_ROUND = 2.5e-8, 1.2e-9, 2e-3

# Passes over clusters.
# The seconds for a sweep and for each of its clusters, beside their entries; and for setting the passes up, likewise.
CLUSTER_SWEEP, CLUSTER_SWEPT_CLUSTER, CLUSTER_PROGRAM, CLUSTER_PROGRAMMED_CLUSTER = 4e-4, 1.5e-6, 6e-4, 2e-6

# Importance sampling.
# The seconds for each sample: for a variable, a state of a cluster, an axis of a table, and a state that is copied.
SAMPLED_VARIABLE, SAMPLED_STATE, SAMPLED_AXIS, RESAMPLED_STATE = 7e-9, 2.2e-9, 1.1e-9, 1e-9
# The seconds for a batch, a resampling, and a sample that is kept.
SAMPLED_BATCH, RESAMPLING, KEPT_SAMPLE = 1.3e-4, 3.5e-5, 5e-9

# Slicing.
# The seconds to plan a scheme, and for each variable of each table.
PLANNED_SCHEME, PLANNED_EDGE = 3e-4, 1e-7

# Planning clusters.
# Planning takes these bytes for each edge of the graph. A partition takes these seconds, and these for each cluster.
CLUSTERING_EDGE_BYTES, PARTITION, PARTITIONED_CLUSTER = 350, 3.5e-4, 4e-7

# Looking through a model for what can be simplified, for each of its edges.
SIMPLIFYING_EDGE = 4e-8

# Parity checks.
# The seconds to read and solve a small system, and to read one edge.
PARITY_CALL, PARITY_READING_EDGE = 3e-4, 4e-8
# The seconds for a codeword in one pass: once, and for each group of bits in it. Then for a bit in finding a dimension.
CODEWORD, CODEWORD_GROUP, SPLITTING_BIT = 1.5e-9, 6e-10, 3e-8

# Linear programming.
# The dual simplex method, in seconds: a call, and for each row or column; a pivot, and for each entry of a row and each
# of a basis that fills in.
SIMPLEX_CALL, SIMPLEX_LINE, PIVOT, PIVOT_ROW_ENTRY, PIVOT_BASIS_ENTRY = 1.5e-3, 1.2e-6, 1e-5, 3e-7, 2e-10
# Branch and cut: a call; its root, for each fractional bit times √entries; a node, and for each entry.
BRANCHING_CALL, BRANCHING_ROOT_FRACTION, BRANCHING_NODE, BRANCHING_NODE_ENTRY = 1e-2, 3e-4, 4e-3, 6e-6
# The seconds to read a program or to check a solution: once, and for each edge. Then HiGHS's bytes for each edge.
PROGRAM_CALL, PROGRAM_EDGE, PROGRAM_EDGE_BYTES = 1e-3, 1e-7, 600

# TRW-S.
# Seconds to set up: for each block, each edge, and each state or potential. Then for each bound and state: for each
# block and each edge.
TRWS_SET_UP_BLOCK, TRWS_SET_UP_EDGE, TRWS_SET_UP_ENTRY = 60e-6, 50e-9, 7e-9
TRWS_CHECK_BLOCK, TRWS_CHECK_EDGE = 25e-6, 14e-9
# Seconds in a sweep: for a bond, for each of its rows of lanes, and for each step of a row's message.
TRWS_BOND, TRWS_BOND_ROW, TRWS_BOND_STEP = 8e-9, 7e-9, 1e-9
# Seconds in a sweep, for each edge: fixed, for each state of its variable, and for each unit of its factor's work.
TRWS_EDGE, TRWS_EDGE_STATE, TRWS_EDGE_WORK = 60e-9, 5e-9, 2.8e-9

# Minimum cuts.
# Seconds for linking a bond, for a node at the start of a flow, and for a step along an arc.
LINKING_BOND, FLOW_NODE, FLOW_STEP = 6e-9, 4e-9, 6e-9
# Seconds for a factor in weighing a state, and for a block in any pass.
WEIGHING_FACTOR, CUT_BLOCK = 2.5e-9, 1e-5
# Seconds for a bond in classifying it, and in entering it and pricing the cut; and for an entry of the prior.
CLASSIFYING_BOND, CUTTING_BOND, PRIOR_ENTRY = 6e-9, 2.5e-8, 4e-9
# Seconds for a bond in finding the variables to flip.
FLIPPING_BOND = 8e-9
# Seconds for a move, for each bond that it looks at, and for each bond or variable that it enters.
EXPANSION_MOVE, EXPANSION_MOVE_BOND, EXPANSION_MOVE_TERM = 3e-5, 1e-9, 2.5e-8
# Seconds for writing a bond of the layers down.
LAYER_BOND = 1e-8

# Branch and bound.
# The seconds to turn a model into costs: once, for each group of factors, each variable of a table, and each entry.
COSTING, COSTING_GROUP, COSTING_MEMBER, COSTING_ENTRY = 3e-4, 1e-5, 6e-8, 1e-8
# The seconds to weigh a state, for each block.
WEIGHING_BLOCK = 1.5e-5
# The seconds for a unit of the kernels' work, and for a call of one with what Python does around it.
ASCENT_WORK, ASCENT_CALL = 3e-9, 6e-5
# The seconds to look for components: once, and for each variable of each table.
SPLITTING, SPLITTING_MEMBER = 2e-4, 5e-8
# The seconds of a first elimination order on a wide network, for each variable of each table.
ORDERING_MEMBER = 3e-6
# The seconds to set a junction tree up, beside the search for its order and its entries.
NARROWING = 6e-4
# The seconds for a round of reductions, and in it for each variable of each table, and each entry that is added up.
REDUCTION, REDUCED_MEMBER, REDUCED_ENTRY = 2e-4, 1e-7, 4e-9
# The same for an entry and an axis, in looking for dominated states.
DOMINANCE_ENTRY = 1e-9

# The SAT solver.
# Writing a model as clauses and loading them, for each of its edges.
SAT_LOADING_EDGE = 6e-7
# The seconds to write a literal of a clause, and the bytes that it takes here and in the SAT solver.
ENCODING_LITERAL, LITERAL_BYTES = 1e-7, 60
# The seconds for a pair that must differ, and for each neighbour that is looked at.
CLIQUE_PAIR, CLIQUE_NEIGHBOUR = 1.5e-6, 3e-8
# The seconds to hand a clause and a literal over, for a call and each of its variables, a conflict and a propagation.
SAT_CLAUSE, SAT_LITERAL, SAT_CALL, SAT_VARIABLE, SAT_CONFLICT, SAT_PROPAGATION = 6e-7, 1e-7, 4e-5, 1e-7, 1.5e-5, 1.5e-7
# The seconds to read a solution off, for each of the model's states in it, and for each solution before it.
LISTED_SOLUTION, LISTED_STATE, LISTED_BEFORE = 4e-5, 2e-8, 1e-8
# The seconds to split the classes by a solution, for each variable.
SPLITTING_VARIABLE = 6e-8
# The seconds to cut a component out and set it up, and for each variable and edge of the whole.
PROJECTED_PART, PROJECTED_EDGE = 1e-3, 1e-8

# Surveys.
# Seconds for each literal of each clause: to lay it out, to sweep it, to sum the fields, and for the complexity.
SURVEY_LAYOUT_EDGE, SURVEY_SWEEP_EDGE, SURVEY_FIELDS_EDGE, SURVEY_COMPLEXITY_EDGE = 3e-8, 2.2e-9, 6e-9, 4e-8
# Seconds for each literal of each clause to make or cut a formula, and for each variable and once in a step.
FORMULA_EDGE, DECIMATION_STEP_VARIABLE, DECIMATION_STEP = 2e-8, 1e-8, 6e-5
# Seconds for each literal of each clause to set a walk up, for a flip, and for each clause of the flipped variable.
WALK_EDGE, FLIP, FLIP_CLAUSE = 1.5e-8, 5e-8, 9e-9

# Ground states of spins: a matching, and eliminating the spins of few bonds.
MATCHING, MATCHING_PLANE, MATCHING_TORUS, SLOWEST_MATCHING, SEAMS_BOND = 5e-4, 1.5e-8, 3e-8, 5e-9, 1e-7
CORE_EDGE = 4e-7


@dataclass(frozen=True)
class Cost:
    """An exact cost is that of the best elimination order found.

    `width` is the most variables in a message, and `memory` is in bytes.
    `seconds` is a rough figure for one core. With `at_least`, planning stopped early and the true cost is higher.
    `width` is then a width that no order can go below, or None if none is known.
    """

    width: int | None
    memory: float
    seconds: float
    at_least: bool = False

    def __str__(self) -> str:
        size = f"{format_bytes(self.memory)} and {format_seconds(self.seconds)}"
        if not self.at_least:
            return f"about {size}" + f" at width {self.width}" * (self.width is not None)
        if self.width is None:
            return f"more than {size} (planning stopped there)"
        return f"more than {size} at width {self.width} or more"


def bp_run(entries: int, sweeps: int) -> float:
    """The seconds of a parallel run of BP whose sweeps have so many entries."""
    return BP_RUN + MESSAGE_ENTRY * entries * (sweeps + BP_RUN_SWEEPS)


def format_seconds(seconds: float) -> str:
    if seconds >= 1e6 * 3.156e7:
        return f"10^{math.log10(seconds / 3.156e7):.0f} years"
    units = (("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60), ("s", 0))
    name, length = next(unit for unit in units if seconds >= 2 * unit[1])
    return f"{float(f'{seconds / (length or 1):.2g}'):g} {name}"
