"""The pages that ask before they change something."""

from server_app.web.templates.layout import PAGE

_NEW = """{% set section = "Requests" %}
{% block title %}New request{% endblock %}
{% block main %}
<div class="panel medium">
<h1>New request</h1>
<p class="quiet">You will see what it would do before anything is recorded.</p>
{{ ui.note("bad", error, true) }}
<form method="post" action="/new" class="fields">{{ ui.token() }}
<fieldset><legend>What is to be forgotten?</legend>
{% for value, name in [("subject", "A person"), ("samples", "Single records"),
  ("class", "A category"), ("client", "A whole site")] %}
<label class="choice"><input type="radio" name="kind" value="{{ value }}"
{{- " checked" if value == given.kind }}> {{ name }}</label>
{% endfor %}
</fieldset>
<div><label for="value">Id or name</label>
<small id="value-help">Exactly as in the site's data. Give several on lines of their own. An id is
never stored, only a code made from it.</small>
<textarea id="value" name="value" rows="2" required autocomplete="off" spellcheck="false"
aria-describedby="value-help">{{ given.value }}</textarea></div>
{% if not who.client %}
<div><label for="at">Site</label>
<select id="at" name="at">{{ ui.site_options(federation, "All sites", given.at) }}</select></div>
{% endif %}
<div class="pair">
<div><label for="reference">Reference</label>
<small id="reference-help">Your ticket's number, and no name.</small>
<input id="reference" name="reference" value="{{ given.reference }}" maxlength="200"
autocomplete="off" aria-describedby="reference-help"></div>
<div><label for="received">Received on</label>
<small id="received-help">The deadline runs from then, or from now.</small>
<input id="received" type="date" name="received" value="{{ given.received }}"
aria-describedby="received-help"></div>
</div>
<label class="choice"><input type="checkbox" name="near"{{ " checked" if given.near }}>
Also remove records whose id is spelt almost alike, and copies</label>
{% if federation.method != "retrain" %}
<label class="choice"><input type="checkbox" name="method" value="retrain"
{{- " checked" if given.method }}> Retrain the whole model, which is always exact but slow</label>
{% endif %}
<div class="buttons"><button class="primary" name="step" value="preview">Preview</button>
<a class="button" href="/requests">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_PREVIEW = """{% set section = "Requests" %}
{% block title %}Check the request{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Check the request</h1>
<p class="quiet">Nothing has been recorded yet.</p>
<dl>
<dt>To forget</dt><dd>{{ {"subject": "Person", "samples": "Record", "class": "Category"}.get(
  given.kind, "Site") }} <b>{{ values | listing }}</b></dd>
<dt>Site</dt><dd>{{ who.client or given.at or "All" }}</dd>
{% if given.reference %}<dt>Reference</dt><dd>{{ given.reference }}</dd>{% endif %}
<dt>Received</dt><dd>{{ given.received | day if given.received else "Now" }}</dd>
{% if "untried" not in found %}
<dt>In the model</dt><dd><b>{{ found.samples | counted("record") }}</b>
{%- for site, count in found.holders.items() %}{{ ":" if loop.first else "," }}
{{ count | number }} at {{ site }}{% endfor %}</dd>
{% if not found.error %}
<dt>Removal</dt><dd>{{ ui.badge(("good" if found.guarantee == "exact" else "warn",
  found.guarantee | capitalize)) }}
{{ {"exact": "The model will be as if it had never learnt from these records.",
  "approximate": "Their influence will be reduced, but traces may remain. That is not erasure.",
  "reversible": "They will be suppressed, and not erased."}[found.guarantee] }}</dd>
{% endif %}
{% endif %}
</dl>
{% if "untried" in found %}
<p class="note warn">The sites cannot be asked just now, because the model is being trained or the
server is busy. You can record the request, and it will wait for its turn.</p>
{% elif found.nothing_held %}
<p class="note info">No site in scope holds anything under this id. Check how it is written. If it
is right, record the request, and you get a signed statement and a letter that say so.</p>
{% else %}
{{ ui.note("warn", found.error) }}{{ ui.note("warn", found.note) }}
{% if found.unmatched_positions and not found.error %}
<p class="note warn">Not found:
{% for place in found.unmatched_positions %}{{ values[place] }}{{ "," if not loop.last }}
{% endfor %}</p>
{% endif %}
{% for sentence in found.warnings + found.unconfirmed %}{{ ui.note("warn", sentence) }}{% endfor %}
{% endif %}
<form method="post" action="/new" class="buttons">{{ ui.token() }}{{ ui.carried(given) }}
<button class="primary" name="step" value="confirm">Record the request</button>
{% if found.get("near_matches") and not given.near %}
<button name="step" value="near">Include the near matches</button>
{% endif %}
<button name="step" value="change">Change it</button>
</form>
</div>
{% endblock %}
"""

_IMPORT = """{% set section = "Requests" %}
{% block title %}Upload a sheet{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Upload a sheet</h1>
<p class="quiet">Each row becomes one request. You will see them before anything is recorded, and a
row that was uploaded before is not recorded twice.</p>
{{ ui.note("bad", error, true) }}
<form method="post" action="/import" enctype="multipart/form-data" class="fields">{{ ui.token() }}
{{ ui.carried({"name": given.name, "content": given.content}) if given.content }}
<div><label for="file">{{ "Another file than " ~ given.name if given.content else "File" }}</label>
<small id="file-help">Excel or CSV, of up to {{ max_sheet // 2**20 }} MiB. It needs a column
<b>Subject</b> with the people's ids, and may have <b>Reference</b>, <b>Received</b> and
<b>Site</b>.</small>
<input id="file" type="file" name="file" accept=".xlsx,.xlsm,.csv,.tsv,.txt"
data-most="{{ max_sheet }}" aria-describedby="file-help"{{ " required" if not given.content }}>
</div>
{% if not who.client %}
<div><label for="at">Site of the rows that name none</label>
<select id="at" name="at">{{ ui.site_options(federation, "All sites", given.at) }}</select></div>
{% endif %}
<details{{ " open" if given.name }}><summary>If your sheet is laid out differently</summary>
<div class="pair">
{% for key, name in [("subject-column", "Column of the people's ids"),
  ("reference-column", "Column of the references"), ("received-column", "Column of the dates"),
  ("site-column", "Column of the sites"), ("sheet", "Sheet of the workbook")] %}
<div><label for="{{ key }}">{{ name }}</label><small>{{ key }}</small>
<input id="{{ key }}" name="{{ key }}" value="{{ given[key] }}"></div>
{% endfor %}
<div><label for="date-order">01/02/2026 means</label><small>date-order</small>
<select id="date-order" name="date-order">{{ ui.options([("", "What the other dates show"),
  ("day-first", "1 February"), ("month-first", "January 2")], given["date-order"]) }}</select></div>
<div><label for="encoding">A CSV file's text</label><small>encoding</small>
<select id="encoding" name="encoding">{{ ui.options([("", "UTF-8"),
  ("cp1252", "Windows, Western (cp1252)"), ("cp1250", "Windows, Central European (cp1250)")],
  given.encoding) }}</select></div>
</div>
</details>
<div class="buttons"><button class="primary" name="step" value="preview">Preview</button>
<a class="button" href="/requests">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_IMPORTED = """{% set section = "Requests" %}
{% set heading = "Check the sheet" if result.dry_run else "The sheet has been recorded" %}
{% macro rows(outcome, name) %}
{% set chosen = result.rows | selectattr("outcome", "eq", outcome) | list %}
{% if chosen %}
<section class="panel" aria-labelledby="{{ outcome }}"><h2 id="{{ outcome }}">{{ name }}</h2>
<table class="rows"><thead><tr><th>Row</th><th>Person's id</th><th>Reference</th><th>Site</th>
<th>Received</th><th>{{ "Deadline" if outcome == "new" else "Why" }}</th></tr></thead><tbody>
{% for row in chosen[:max_page] %}
<tr><th scope="row">{% if row.id %}<a href="/requests/{{ row.id }}">Row {{ row.row }}</a>
{% else %}Row {{ row.row }}{% endif %}</th>
<td data-label="Person's id">{{ row.subject }}</td><td data-label="Reference">{{ row.reference }}
</td>
<td data-label="Site">{{ row.get("client") or row.at }}</td>
<td data-label="Received">{{ row.received | day if row.received }}</td>
{% if outcome == "new" %}<td data-label="Deadline">{{ row.deadline | day }}</td>
{% else %}<td data-label="Why">{{ ui.message(row.note) }}</td>{% endif %}</tr>
{% endfor %}
</tbody></table>
{% if chosen | length > max_page %}<p class="more">Only the first {{ max_page
| number }} are shown.</p>
{% endif %}
</section>
{% endif %}
{% endmacro %}
{% block title %}{{ heading }}{% endblock %}
{% block main %}
<div class="heading"><h1>{{ heading }}</h1></div>
<ul class="cards">
{% for count, tone, name in [(result.new, "good", "New" if result.dry_run else "Recorded"),
  (result.known, "plain", "Recorded before, or repeated"), (result.bad, "bad", "Cannot be used")] %}
<li><span class="{{ tone if count else 'plain' }}">
<b>{{ count | number }}</b> {{ name }}</span></li>
{% endfor %}
</ul>
<div class="panel">
<p>From {{ given.name }}:
{% for role, column in result.columns.items() %}
<b>{{ column }}</b> is {{ {"subject": "the person's id", "received": "the date of receipt"}.get(
  role, "the " ~ role) }}{{ "." if loop.last else "," }}
{% endfor %}
{{ "Not used: " ~ result.unused | listing ~ "." if result.unused }}</p>
{% for warning in result.warnings %}{{ ui.note("warn", warning) }}{% endfor %}
{% if result.bad %}
<p class="note warn">The rows that cannot be used are not recorded. Correct them in the sheet, and
upload the whole sheet again.</p>
{% endif %}
{% if result.dry_run %}
<form method="post" action="/import" enctype="multipart/form-data" class="buttons">
{{ ui.token() }}{{ ui.carried(given) }}
{% if result.new %}
<button class="primary" name="step" value="confirm">Record {{ result.new | counted("request") }}
</button>
{% endif %}
<button name="step" value="change">Read it differently</button>
</form>
{% else %}
<div class="buttons"><a class="button primary" href="/requests">Go to the requests</a></div>
{% endif %}
</div>
{{ rows("bad", "Rows that cannot be used") }}{{ rows("new", "New requests") }}
{{ rows("known", "Rows that add nothing") }}
{% endblock %}
"""

_CONFIRM = """
{% block title %}{{ action.label }}{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>{{ action.label }}?</h1>
{% if request %}
<p class="quiet">Request {{ request.reference or request.id }}: {{ request | about }}</p>
{% elif name == "write-off" %}<p class="quiet">Site {{ of }}</p>
{% endif %}
<p>{{ action.effect }}</p>
<form method="post" action="/confirm/{{ name }}" class="buttons">
{{ ui.token() }}{{ ui.carried({"of": of}) }}
<button class="primary">{{ action.label }}</button><a class="button" href="{{ back }}">Go back</a>
</form>
</div>
{% endblock %}
"""

_OWN = {
    "new": _NEW,
    "preview": _PREVIEW,
    "import": _IMPORT,
    "imported": _IMPORTED,
    "confirm": _CONFIRM,
}
TEMPLATES = {name: PAGE + text for name, text in _OWN.items()}
