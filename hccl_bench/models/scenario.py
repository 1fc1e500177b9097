"""model --scenario: the scenario that measures a model's messages."""

from dataclasses import dataclass

from hccl_bench.base.errors import UserError
from hccl_bench.database.coverage import collection_options
from hccl_bench.models.cost import Line
from hccl_bench.models.prices import DatabasePrices, fits_a_table
from hccl_bench.models.survey import Survey
from hccl_bench.models.sweeps import Sweeper, fused_sweeps
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.scenario_writer import SweepKeys, scenario_text
from hccl_bench.store.database.folder import Database


@dataclass(frozen=True)
class ModelScenario:
    text: str
    only_misses: bool
    warnings: list[str]


def model_scenario(survey: Survey, fused: bool) -> ModelScenario:
    """Returns the messages that have no price. If all have one, or nothing prices them, it returns all of them."""
    if fused and not survey.traffics:
        raise UserError("--fused needs the model's shapes; give its config.json as the source")
    costs, machines = survey.all_costs, survey.machines
    lines = [line for cost in costs for line in cost.lines]
    if not lines:
        raise UserError("this step sends no message, so there is no scenario to write; raise --tp, --ep or --pp")
    database = next((each.database for each in machines.price_lists if isinstance(each, DatabasePrices)), None)
    topology = next(filter(None, (each.topology for each in machines.price_lists)), None)
    options: dict[str, object] = {} if machines.grid_assumed else {"grid": list(machines.grid)}
    warnings = []
    if topology and topology.grid[1:] != machines.grid[1:]:
        folder = machines.price_lists[0].folder
        warnings.append(f"{folder} was measured on another grid, so the scenario's rows cannot be added to it")
        topology = None
    elif database:
        options = collection_options(database) | _database_root(database) | ({} if topology else options)
    elif topology and topology.by_host:
        options = {}

    def tier_for(line: Line) -> int | None:
        """The grid by host is made anew for each run, so consecutive ranks say more there than a tier does."""
        by_host = topology is not None and topology.by_host and len(line.missing_tiers) < 2
        return line.message.tier if machines.grid_assumed or (by_host and line.message.consecutive) else line.tier

    sweeper = Sweeper(survey.engine, tier_for)
    # What no table can hold is left to a run of the whole step, unless runs already give prices.
    only_tables = all(isinstance(each, DatabasePrices) for each in machines.price_lists)
    misses = [line for line in survey.misses if fits_a_table(line.message) or not only_tables]
    wanted = list(sweeper.misses(misses)) if misses else sweeper.whole_steps(costs)
    only_misses = bool(misses)
    if all("stride" in dict(case.keys) for case in wanted):
        options.pop("grid", None)  # strides place the ranks, and 'groups: all' would fill the whole grid
    single_kernels = all(
        case.collective in COLLECTIVES and COLLECTIVES[case.collective].single_kernel for case in wanted
    )
    if options.get("timing") == "kernel" and (fused or not single_kernels):
        del options["timing"]  # it would skip the sends and the fused operators
    further = _fused(survey, warnings) if fused else []
    if machines.grid_assumed and not all(sweeper.keeps_ranks(line.message) for line in lines):
        warnings.append(
            "some groups are not consecutive ranks, but without a grid the scenario can only measure such ranks; "
            "pass --device-name, --grid or --db"
        )
    return ModelScenario(
        scenario_text(_description(survey, only_misses), options, wanted, further), only_misses, warnings
    )


def _database_root(database: Database) -> dict[str, object]:
    """Returns the option that makes new rows reach this folder, if it lies where a run would put them."""
    folder = database.folder
    return {"db": str(folder.parents[2])} if len(folder.parents) > 2 and folder.parent.name == "hccl" else {}


def _fused(survey: Survey, warnings: list[str]) -> list[SweepKeys]:
    machines = survey.machines
    sweeps = fused_sweeps(survey.traffics, survey.engine) if survey.engine else []
    if not sweeps:
        warnings.append(f"--fused adds nothing, since the {machines.family} has no further operator for this layout")
    elif machines.family_assumed:
        warnings.append(f"the fused operators are those of the {machines.family}; name another chip with --device-name")
    return sweeps


def _description(survey: Survey, only_misses: bool) -> str:
    step, description = survey.costs[0].step, f"The collectives of {survey.name}"
    if survey.engine:
        description += f" in {survey.engine.title}"
    if len(survey.costs) == 1 and step.layout:
        description += f" with {step.title()}"
    return f"{description} that {survey.machines.price_lists[0].folder} lacks" if only_misses else description
