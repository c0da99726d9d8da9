"""The command `python -m monitor.simulator DIRECTORY`."""

from pathlib import Path

import click

from monitor.simulator import simulate_plant, write_plant


@click.command(context_settings={"show_default": True})
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same plant.")
@click.option("--days", type=click.IntRange(min=1), default=90, help="Days of readings.")
@click.option("--devices", type=click.IntRange(min=1), default=16, help="Number of pumps, compressors and fans.")
@click.option("--healthy", is_flag=True, help="Inject no faults.")
@click.option("--field", is_flag=True, help="Add cycling, limits, status codes, weather, reboots and bad readings.")
def main(directory: Path, seed: int, days: int, devices: int, healthy: bool, field: bool) -> None:
    """Write a simulated plant into DIRECTORY: readings/DEVICE.csv, and truth.csv with its faults."""
    if (directory / "truth.csv").exists() or any(directory.glob("readings/*")):
        raise click.ClickException(
            f"{directory} already contains readings or a truth.csv. Remove them or name a new directory."
        )
    plant = simulate_plant(
        seed=seed, days=days, device_count=devices, inject_faults=not healthy, field_conditions=field
    )
    try:
        write_plant(plant, directory)
    except OSError as error:
        raise click.ClickException(f"Cannot write to {directory}: {error.strerror}. Name another directory.") from error
    click.echo(f"Wrote {directory} (devices: {devices}, days: {days}, faults: {len(plant.faults)}).", err=True)


if __name__ == "__main__":
    main()
