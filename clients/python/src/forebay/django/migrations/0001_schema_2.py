"""Each version of Forebay's schema has a migration like this, so that `migrate` upgrades it."""

from django.db import migrations

from forebay.django._schema import upgrade


class Migration(migrations.Migration):
    initial = True
    # Going back keeps the schema, because it may hold jobs.
    operations = (migrations.RunPython(upgrade, migrations.RunPython.noop),)
