"""The steps of a history. Each takes the history, and draws what it needs from its `chance`."""

from tests.histories.desk import day
from tests.histories.oracle import Removal
from tests.histories.sites import CLASSES, LATE, PEOPLE, PLACEHOLDER
from tests.support.rig import OPERATOR

STEPS = {}  # with their weights


def step(weight):
    def register(act):
        STEPS[act] = weight
        return act

    return register


# What people ask for.


@step(6)
def forget_subject(h):
    site, number = h.any_site(), h.chance.choice([*range(PEOPLE + 3), 1])
    h.submit(Removal("subject", site.person(number), site.name), retrain=h.maybe(0.3))


@step(2)
def forget_in_another_spelling(h):
    site = h.any_site()
    person = site.person(h.chance.randrange(PEOPLE))
    typed = h.chance.choice([person, person.upper(), person.replace("-", "")])
    h.submit(Removal("subject", typed, site.name, near=h.maybe(0.7)))


@step(2)
def forget_at_every_site(h):
    """Also someone whom only a site that has not joined yet may have."""
    site = h.chance.choice(list(h.sites.values()))
    h.submit(Removal("subject", site.person(h.chance.randrange(PEOPLE + 3)), None))


@step(2)
def forget_one_subject_at_each_site(h):
    """As from a sheet. They make one batch, which a troubled site must not hold up."""
    number = h.chance.randrange(PEOPLE)
    for site in h.joined:
        h.submit(Removal("subject", site.person(number), site.name))


@step(2)
def forget_sample(h):
    site = h.any_site()
    h.submit(Removal("samples", f"{site.name}-{h.chance.randrange(12)}", site.name))


@step(1)
def forget_class(h):
    if (name := h.chance.choice(CLASSES[:3])) in h.status["classes"]:
        h.submit(Removal("class", name, h.any_site().name if h.maybe() else None))


@step(2)
def undo(h):
    done = [r for r in h.requests() if r["status"] == "done" and not r["purged_at"]]
    if done and h.may_undo():
        h.undo(h.chance.choice(done)["id"])


@step(1)
def withdraw(h):
    unserved = [
        r for r in h.requests() if r["status"] in ("waiting", "failed") and r["id"] in h.asked
    ]
    if unserved:
        h.rig.api.cancel(OPERATOR, h.chance.choice(unserved)["id"])


@step(3)
def ask_again(h):
    """Under the same reference, or a new one; at the same site, or at all."""
    if case := h.desk.any_case():
        asked = h.asked[case["request"]]
        reference = h.chance.choice([case["reference"] or "", f"Ticket {h.steps}"])
        h.submit(
            Removal("subject", asked.value, asked.at if h.maybe(0.8) else None), False, reference
        )


@step(2)
def correct_a_case(h):
    if case := h.desk.any_case():
        site = h.any_site()
        h.desk.correct(case, site.person(h.chance.randrange(PEOPLE + 1)), site.name)


@step(1)
def retry_a_case(h):
    if case := h.desk.any_case():
        h.desk.retry(case, near=h.maybe())


@step(2)
def withdraw_a_case(h):
    if case := h.desk.any_case():
        h.desk.change(case, "withdraw")


@step(2)
def keep_a_case_up(h):
    if case := h.desk.any_case():
        changes = {
            "correct": {"received": day(-h.chance.randrange(45))},
            "extend": {"until": day(h.chance.randrange(60)), "reason": "It takes longer."},
            "mark_sent": {},
        }
        h.desk.change(case, name := h.chance.choice(list(changes)), **changes[name])


@step(6)
def purge(h):
    h.rig.api.purge(OPERATOR)


@step(1)
def retrain(h):
    h.rig.api.retrain(OPERATOR)


@step(5)
def add_rows_and_train(h):
    h.any_site().add(h.chance.randrange(4))
    h.rig.api.train(OPERATOR, h.chance.choice([1, 1, 1, 2]))


@step(1)
def add_class(h):
    h.chance.choice(h.joined[:3]).add(h.chance.randint(1, 2), LATE)
    if h.maybe(0.7):
        h.rig.api.purge(OPERATOR)
        h.rig.api.train(OPERATOR, 1, [LATE])


@step(4)
def take_a_copy(h):
    """A site that has never connected can fetch one too."""
    h.export(h.chance.choice([None, *h.sites.values()]))


@step(3)
def follow_advice(h):
    h.settle()


# What happens to the server.


@step(2)
def restart(h):
    """At once, or by a crash after so many more messages."""
    h.fuse = h.chance.randrange(13) or None
    if not h.fuse:
        h.reopen()


@step(1)
def back_up_server(h):
    h.back_up()


@step(2)
def restore_server(h):
    if h.maybe():  # a purge of nothing leaves no receipt by which the restore could be noticed
        h.rig.api.purge(OPERATOR)
        h.work()
        h.back_up()
        h.rig.api.purge(OPERATOR)
    h.restore()
    if h.maybe():
        h.work()
        forget_subject(h)
        purge(h)


@step(1)
def fill_a_disk(h):
    party = h.chance.choice([h, *h.joined])
    party.full = not party.full


# What happens at the sites.


@step(2)
def change_row(h):
    site, how = h.any_site(), h.chance.choice(["label", "picture", "subject", "delete"])
    for row in site.pick(h.chance.randrange(50)):
        changes = {
            "label": {"label": {"a": "b", "b": "c"}.get(row.label, "a")},
            "picture": {"file": f"retaken-{h.steps}-{row.file}"},
            "subject": {"subject": site.person(h.chance.randrange(PEOPLE))},
        }
        site.change(go=[row]) if how == "delete" else site.edit([row], **changes[how])


@step(3)
def blank_a_subject(h):
    """Mostly of someone who has asked, as a site does that keeps anonymous rows."""
    asked = [(site, n) for site in h.joined for n in range(PEOPLE) if h.has_asked(site.person(n))]
    site, number = h.chance.choice(asked) if asked and h.maybe(0.85) else (h.any_site(), 2)
    site.edit(site.rows_of(number), subject=h.chance.choice(["", PLACEHOLDER, f"X{h.steps}"]))
    if h.maybe(0.7):
        h.rig.api.train(OPERATOR, 1)


@step(1)
def add_a_row_of_two_people(h):
    site = h.any_site()
    site.add(1, subject=";".join(map(site.person, h.chance.sample(range(PEOPLE), 2))))
    h.rig.api.train(OPERATOR, 1)


@step(1)
def add_a_row_in_another_spelling(h):
    site = h.any_site()
    site.add(1, subject=site.person(h.chance.randrange(PEOPLE)).upper())
    h.rig.api.train(OPERATOR, 1)


@step(1)
def add_a_row_of_someone_new(h):
    """They may have asked before, or may ask at once."""
    site = h.any_site()
    site.add(1, subject=site.person(PEOPLE + 2))
    h.rig.api.train(OPERATOR, 1)
    if h.maybe(0.4):
        h.submit(Removal("subject", site.person(PEOPLE + 2), site.name))


@step(1)
def renumber_rows(h):
    h.any_site().renumber()
    h.rig.api.train(OPERATOR, 1)


@step(2)
def replace_the_export(h):
    h.any_site().replace_export(h.chance.randint(3, 8), from_one=h.maybe())
    h.rig.api.train(OPERATOR, 1)


@step(2)
def delete_people(h):
    """Their lines, or only their image files."""
    site, who = h.any_site(), h.chance.sample(range(PEOPLE), h.chance.randint(1, 2))
    site.lose_images(site.rows_of(*who)) if h.maybe(0.3) else site.change(go=site.rows_of(*who))
    for person in who if h.maybe() else ():
        h.submit(Removal("subject", site.person(person), site.name))


@step(2)
def change_disk(h):
    site, how = h.any_site(), h.chance.choice(["put back", "data", "models"])
    if how == "data":
        site.mount(not site.mounted)
    elif how == "models":
        site.mount_models(site.models_away.exists())
    else:
        site.put_back()


@step(2)
def change_state(h):
    """Before that, the site may delete a person's training rows. They ask afterwards."""
    site, person = h.any_site(), h.chance.choice([None, h.chance.randrange(PEOPLE)])
    how = h.chance.choice(["lose", "restore", "back up", "truncate", "zero"])
    site.change(go=site.rows_of(person))
    if how == "back up":
        site.back_up()
    elif how in ("lose", "restore"):
        site.lose_state(restore=how == "restore")
        h.begin_to_publish(site)
    else:
        site.damage(h.chance.randrange(50), truncate=how == "truncate")
    if person is not None:
        h.submit(Removal("subject", site.person(person), site.name))


@step(3)
def change_presence(h):
    site, grid = h.any_site(), h.rig.grid
    how = h.chance.choice(["silent", "offline", "back", "leave", "forget"])
    if how == "back":
        h.bring_back()
    elif how in ("silent", "offline"):
        getattr(grid, how).add(site.name)
    elif how == "leave" and site.name not in h.staying:
        site.left = True
        grid.offline.add(site.name)
    elif how == "forget" and site.name not in h.staying:
        h.submit(Removal("client", site.name, None))


@step(2)
def join(h):
    h.admit(h.sites[h.newcomer])
