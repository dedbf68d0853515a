"""The pages that list cases: what is to be done, the register, and the letters to send."""

from server_app.web.templates.layout import PAGE

_OVERVIEW = """{% set section = "Overview" %}
{% block title %}Overview{% endblock %}
{% block main %}
{% set counts = to_do.counts %}
<div id="live">
<div class="heading"><h1>Overview</h1><div class="buttons">{{ ui.intake_buttons() }}</div></div>
{% if federation.catching_up %}
<p class="note bad">The server was restored from a backup. Its model holds forgotten data until it
has been retrained, which happens by itself.</p>
{% endif %}
{% set last_purge = federation.jobs | selectattr("kind", "eq", "purge") | first | default({}) %}
{% set faults = federation.get("server_problems", []) + [last_purge.get("error")] | select | list %}
{{ ui.note("bad", "The server has a fault, which your engineer needs to mend." if faults,
  faults | join("\\n")) }}
{% set own = to_do.held_up.get(who.client) %}
{% if own and own.answer + own.purge > own.visible %}
<p class="note warn">Your site holds up
{{ (own.answer + own.purge - own.visible) | counted("case") }}
that you cannot see here. Ask your engineer to reconnect it. <a href="/sites">See why</a></p>
{% endif %}
{% if federation.progress or not federation.model %}
{{ ui.note("info", "The model is being worked on. New cases wait for their turn.",
  federation.progress) }}
{% endif %}
<ul class="cards">
{% for only, tone, name in [("to-do", "warn", "To do"), ("overdue", "bad", "Overdue"),
  ("due-soon", "warn", "Due within " ~ soon_days ~ " days"), ("to-send", "good", "Letters to send"),
  ("all", "plain", "In the register")] %}
<li><a class="{{ tone if counts[only] else 'plain' }}"
href="/requests{{ '?only=' ~ only if only != 'all' }}">
<b>{{ counts[only] | number }}</b> {{ name }}</a></li>
{% endfor %}
</ul>
<section class="panel" aria-labelledby="to-do">
<h2 id="to-do">To do, most urgent first</h2>
{% if to_do.cases %}
<table class="rows steps" aria-label="Cases that are overdue or blocked">
<thead><tr><th>Case</th><th>Deadline</th><th>State</th><th>Next step</th><th>Who</th></tr></thead>
<tbody>
{% for case in to_do.cases %}
<tr>
<th scope="row">{{ ui.link(case) }}</th>
<td data-label="Deadline">{{ ui.deadline(case) }}</td>
<td data-label="State">{{ ui.badge(case | standing) }}</td>
<td data-label="Next step">{{ case.step.what }}</td>
<td data-label="Who">{{ case | whose_step(who) }}</td>
</tr>
{% endfor %}
</tbody>
</table>
{% if to_do.next %}
<p class="more"><a href="/requests?only=to-do">All {{ to_do.total | number }} to do</a></p>
{% endif %}
{% elif counts.all %}
<p class="empty"><b>No case{{ " of yours" if who.client }} is overdue or blocked.</b></p>
{% else %}
<p class="empty"><b>No cases yet.</b> When someone asks to be forgotten, their case appears here
with its deadline.</p>
{% endif %}
{% if counts["to-send"] %}
<p class="more"><a class="button" href="/letters">{{ "See" if who.role == "auditor" else "Send" }}
{{ counts["to-send"] | counted("letter") }}</a></p>
{% endif %}
</section>
{% if under_way.cases %}
<section class="panel" aria-labelledby="under-way">
<h2 id="under-way">Under way</h2>
{{ ui.case_table(under_way.cases, "Cases that are under way") }}
{% if under_way.next %}
<p class="more"><a href="/requests?only=under-way">All {{ under_way.total | number }} under way</a>
</p>
{% endif %}
</section>
{% endif %}
</div>
{% endblock %}
"""

_REGISTER = """{% set section = "Cases" %}
{% block title %}Cases{% endblock %}
{% block main %}
<div class="heading"><h1>Cases</h1><div class="buttons">{{ ui.intake_buttons() }}</div></div>
<form class="panel search" method="post" action="/requests" role="search">
{{ ui.token() }}
<div class="wide"><label for="search">Reference{{ ", person's id" if who.may_name_people }} or
case number</label>
<input id="search" type="search" name="search" value="{{ page.search }}" autocomplete="off"></div>
<div><label for="only">Show</label><select id="only" name="only">
{{ ui.options([("", "All"), ("to-do", "To do"), ("under-way", "Under way"), ("overdue", "Overdue"),
  ("due-soon", "Due within " ~ soon_days ~ " days"), ("not-erased", "Not erased"),
  ("to-send", "Letters to send")] + outcomes.items() | list, page.only) }}
</select></div>
{% if not who.client %}
<div><label for="client">Site</label><select id="client" name="client">
{{ ui.site_options(federation, "Any", page.client) }}</select></div>
{% endif %}
<div><button>Search</button></div>
</form>
<section class="panel" aria-labelledby="found" id="live">
<div class="heading"><h2 id="found">{{ found.total | counted("case") }}
{{- " held up by " ~ page.held_by if page.held_by }}{{ " from one sheet" if page.sheet }}</h2>
{% if found.cases %}
<div class="links"><a href="/register.csv?{{ filters | urlencode }}">Register as CSV</a>
<a href="/letters.zip?{{ dict(filters, after=page.after) | urlencode }}">
{{- "Save their letters" if found.total <= max_page and not page.after
  else "Save up to " ~ max_page | number ~ " letters from here" }}</a>
<a href="/report">Report</a></div>
{% endif %}
</div>
{% if found.cases %}
{{ ui.case_table(found.cases, "Cases") }}
{% elif page.search %}
<p class="empty"><b>Nothing was found.</b> Write the reference or a part of it
{%- if who.may_name_people %}, or the person's whole id{% endif %}.</p>
{% else %}
<p class="empty"><b>{{ "No case fits these filters." if filters else "No cases yet." }}</b></p>
{% endif %}
{% if page.after or found.next %}
<nav class="buttons more" aria-label="Pages">
{% if page.after %}<a class="button" href="/requests?{{ filters | urlencode }}">First page</a>
{% endif %}
{% if found.next %}
<a class="button" href="/requests?{{ dict(filters, after=found.next) | urlencode }}">Next page</a>
{% endif %}
</nav>
{% endif %}
</section>
{% endblock %}
"""

_TO_SEND = """{% set section = "Letters" %}
{% block title %}Letters to send{% endblock %}
{% block main %}
{% set found = filled.result %}{% set count = found.cases | length %}
<div class="heading"><h1>Letters to send</h1></div>
{{ ui.refusal(filled.error) }}
<div class="columns">
<div><section class="panel" aria-label="Letters">
{% if found.is_sent %}
<p class="note good">{{ count | counted("letter") }} marked as sent.</p>
<p><a class="button" href="/letters">See what is left</a></p>
{% elif count %}
<p>These people are owed a letter: a final answer, word of an extension, or the correction of an
earlier letter. Save the letters, send them, and then mark them as sent.</p>
<form method="post" action="/letters?form={{ filled.key }}" class="buttons">{{ ui.token() }}
<a class="button primary" href="/letters/saved.zip?form={{ filled.key }}">
Save {{ count | counted("letter") }}</a>
{% if who.role != "auditor" %}<button>Mark {{ count | number }} as sent</button>{% endif %}
{% if filled.error %}<a class="button" href="/letters">Make the list anew</a>{% endif %}
</form>
{{ ui.short_list(found) }}
{% else %}
<p class="empty"><b>No letter is waiting to be sent.</b></p>
{% endif %}
</section></div>
<div><section class="panel" aria-labelledby="sender"><h2 id="sender">Sender</h2>
<p class="lines"><b>{{ letterhead.sender or "No name has been given." }}</b>
{{ letterhead.contact or "No contact has been given, so people are asked to reply to you." }}</p>
{% if who.role != "auditor" %}<a class="button" href="/letterhead">Change the sender</a>{% endif %}
</section></div>
</div>
{% endblock %}
"""

TEMPLATES = {"overview": PAGE + _OVERVIEW, "register": PAGE + _REGISTER, "to_send": PAGE + _TO_SEND}
