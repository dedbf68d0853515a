"""The pages of the sites, and of a federation that is starting."""

from server_app.web.templates.layout import PAGE

_STARTING = """{% set section = "Overview" %}
{% block title %}Starting{% endblock %}
{% block main %}
<div id="live">
<div class="heading"><h1>Overview</h1></div>
<div class="panel">
<p class="empty"><b>The federation is starting.</b> Cases can be recorded once its sites have
connected. Connected so far: {{ federation.online | listing or "none" }}.</p>
{% for why in federation.get("refused_nodes", ()) %}
{{ ui.note("warn", "A site's computer was turned away.", why) }}
{% endfor %}
{% for site, why in federation.client_problems.items() %}
{{ ui.note("warn", site ~ " reports a fault.", why) }}
{% endfor %}
</div>
</div>
{% endblock %}
"""

_SITES = """{% set section = "Sites" %}
{% block title %}Sites{% endblock %}
{% block main %}
<div class="heading"><h1>Sites</h1></div>
<div id="live">
{{ ui.job_note(job) }}
{% for why in federation.get("refused_nodes", ()) %}
{{ ui.note("warn", "A site's computer was turned away.", why) }}
{% endfor %}
<div class="panel">
<table class="rows" aria-label="Sites">
<thead><tr><th>Site</th><th>Connection</th><th>What it holds up</th></tr></thead>
<tbody>
{% for site in (federation.clients + held_up | list) | unique(true) %}
{% set waits = held_up.get(site, {}) %}
<tr><th scope="row"><a href="/requests?{{ {'client': site} | urlencode }}">{{ site }}</a></th>
<td data-label="Connection">{{ ui.badge(
  ("plain", "Written off") if site in federation.written_off
  else ("plain", "Shut out") if site in federation.get("revoked", ())
  else ("bad", "Has not joined") if site not in federation.clients
  else ("bad", "Does not answer") if site in federation.unresponsive
  else ("good", "Connected") if site in federation.online else ("bad", "Offline")) }}</td>
<td data-label="Holds up"><div>
{% if waits %}
{% for kind, what in [("answer", "for its answer"), ("purge", "for it to delete earlier versions")]
  if waits[kind] %}
<p><b>{{ waits[kind] | counted("case") }}</b> {{ "waits" if waits[kind] == 1 else "wait" }}
{{ what }}.</p>
{% endfor %}
{% if waits.visible %}
<p><a href="/requests?{{ {'held_by': site} | urlencode }}">See
{{ waits.visible | counted("case") }}{{ " of yours" if who.client }}</a></p>
{% endif %}
{% else %}<span class="quiet">Nothing</span>
{% endif %}
{% if site in federation.client_problems %}
{{ ui.note("warn", "It reports a fault, which its engineer needs to mend.",
  federation.client_problems[site]) }}
{% endif %}
{% if waits.get("purge") and who.role == "operator" %}
<p><a class="button" href="/confirm/write-off?{{ {'of': site} | urlencode }}">
Write {{ site }} off</a></p>
{% endif %}
</div></td></tr>
{% endfor %}
</tbody>
</table>
</div>
</div>
{% endblock %}
"""

TEMPLATES = {"starting": PAGE + _STARTING, "sites": PAGE + _SITES}
