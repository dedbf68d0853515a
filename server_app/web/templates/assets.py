"""The console's style, its icon, and the script by which a page follows progress."""

ICON = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<rect width="32" height="32" rx="7" fill="#0d7a84"/>
<g fill="#fff"><circle cx="10.5" cy="10.5" r="4"/><circle cx="21.5" cy="10.5" r="4"/>
<circle cx="10.5" cy="21.5" r="4"/></g>
<circle cx="21.5" cy="21.5" r="3.4" fill="none" stroke="#fff" stroke-width="1.3"
stroke-dasharray="2 1.56"/>
</svg>
"""

SCRIPT = """\
const focusable = (root) => [...root.querySelectorAll("a, button, input, summary")];
const nameOf = (element) => element.id || element.getAttribute("href") || element.textContent;
let shown = document.getElementById("live")?.innerHTML;

function replace(live, fresh) {
  const focused = live.contains(document.activeElement) && nameOf(document.activeElement);
  const before = document.getElementById("standing")?.textContent;
  shown = fresh.innerHTML;
  // What is being typed stays, and so does what has been unfolded.
  for (const input of live.querySelectorAll("input[id]")) {
    fresh.querySelector(`#${input.id}`)?.replaceWith(input);
  }
  const folds = fresh.querySelectorAll("details");
  live.querySelectorAll("details").forEach((one, n) => folds[n]?.toggleAttribute("open", one.open));
  live.replaceWith(fresh);
  if (focused) {
    const same = focusable(fresh).find((element) => nameOf(element) === focused);
    (same ?? document.getElementById("main")).focus({ preventScroll: true });
  }
  const now = document.getElementById("standing")?.textContent;
  if (now !== before) document.getElementById("announcer").textContent = now;
}

async function refresh() {
  const answer = await fetch(location.href);
  if (answer.redirected) return location.assign(answer.url);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const [live, fresh] = [document, page].map((one) => one.getElementById("live"));
  if (!fresh) throw new Error(answer.statusText);
  if (fresh.innerHTML !== shown) replace(live, fresh);
}

async function follow() {
  if (!document.hidden) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(follow, 1500);
}

if (shown !== undefined) setTimeout(follow, 500);

// A page that the browser has kept would show what is no longer so.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

addEventListener("submit", ({ submitter }) => {
  if (submitter?.dataset.busy) submitter.textContent = submitter.dataset.busy;
});

document.querySelector("[data-most]")?.addEventListener("change", ({ target }) => {
  const tooLarge = target.files[0]?.size > target.dataset.most;
  target.setCustomValidity(tooLarge ? "This file is too large. Split it into several." : "");
  target.reportValidity();
});
"""

STYLE = """\
:root { --ink: #17232b; --quiet: #52626d; --line: #dbe2e7; --accent: #0a6670; --dark: #10303a }
* { box-sizing: border-box }
body { margin: 0; font: 15px/1.5 system-ui, "Segoe UI", sans-serif; color: var(--ink);
  background: #f3f6f8; overflow-wrap: anywhere }
a { color: var(--accent) }
:focus-visible { outline: 3px solid #1a73e8; outline-offset: 2px }
.top :focus-visible { outline-color: #fff } main:focus-visible { outline: 0 }
h1 { font-size: 1.55rem; line-height: 1.25; margin: 0; letter-spacing: -.01em }
h2 { font-size: 1.05rem; margin: 0 0 .7rem }
p { margin: .5rem 0 } small { font-size: .85rem } small, .quiet { color: var(--quiet) }
code { font: .85rem ui-monospace, Consolas, monospace }
.command { display: block; margin-top: .3rem; user-select: all }
.skip:not(:focus), .unseen { position: absolute; width: 1px; height: 1px; overflow: hidden;
  clip-path: inset(50%); margin: 0 }
.skip:focus { position: absolute; margin: .5rem; padding: .5rem 1rem; background: #fff }

.top { background: var(--dark); color: #fff }
.top > div, main { max-width: 72rem; margin: 0 auto; padding: 0 1.25rem }
.top > div { display: flex; flex-wrap: wrap; align-items: center; gap: 0 2rem; min-height: 3.6rem }
.top a { color: #fff; text-decoration: none }
.brand { display: flex; align-items: center; gap: .55rem; font-size: 1.1rem; font-weight: 650 }
.top nav { display: flex; align-self: stretch }
.top nav a { display: flex; align-items: center; padding: .7rem .9rem; color: #cfe0e5;
  border-block: 3px solid transparent; white-space: nowrap }
.top nav a:hover, .top nav [aria-current] { color: #fff }
.top nav [aria-current] { border-bottom-color: #5fd0d8; font-weight: 600 }
.user { display: flex; flex: 1 1 0; min-width: 0; align-items: center; justify-content: end;
  gap: .9rem; padding: .4rem 0 }
.user > span { min-width: 0; font-size: .8rem; line-height: 1.25; text-align: right;
  color: #cfe0e5 }
.user > span > * { display: block; overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.user b { font-size: .9rem; color: #fff }
.user button, .user button:hover { background: none; color: #fff; border-color: #6b8891;
  padding: .3rem .7rem; min-height: 0; white-space: nowrap }
main { padding-block: 1.6rem 3rem }

.heading, .buttons, .badges, .links { display: flex; flex-wrap: wrap; align-items: center;
  gap: .6rem }
.heading { justify-content: space-between; margin-bottom: 1.1rem }
.panel .heading { margin-bottom: .6rem } .heading h2 { margin: 0 } .links { gap: .3rem 1.2rem }
.back { margin: -.5rem 0 .4rem } .more { margin: .9rem 0 0 }
.panel { background: #fff; border: 1px solid var(--line); border-radius: 10px;
  padding: 1.15rem 1.3rem; margin-bottom: 1rem; box-shadow: 0 1px 2px #10303a0d }
.narrow, .medium { margin-inline: auto; padding: 1.8rem }
.narrow { max-width: 30rem; margin-top: 2rem } .medium { max-width: 44rem }
.panel form.buttons, .panel > .buttons { margin-top: 1.1rem }
.columns { display: grid; grid-template-columns: minmax(0, 1fr) 21rem; gap: 0 1rem }
.case { grid-template-rows: auto 1fr } .side { grid-row: span 2 }
.next { box-shadow: inset 4px 0 var(--accent) } .lines { white-space: pre-line }
.plain-list { list-style: none; margin: .8rem 0; padding: 0 }
.plain-list li { padding: .35rem 0; border-top: 1px solid #e8edf0 }
.engineer { margin-top: .5rem; font-size: .9rem } .engineer summary { font-weight: 400 }
dd small { display: block }
.stack { display: grid; gap: .5rem }
.empty { padding: 2.2rem 1rem; text-align: center; color: var(--quiet) }
.empty b { display: block; font-size: 1.05rem; color: var(--ink) }

.plain { --tint: #e9eef1; --tone: #3d4b55 } .info { --tint: #dfeefb; --tone: #0f4c81 }
.good { --tint: #d9f2e1; --tone: #14602f } .warn { --tint: #fdf0cb; --tone: #714b00 }
.bad { --tint: #fde1de; --tone: #9d1c14 }
.badge { display: inline-block; padding: .08rem .6rem; border-radius: 1rem; font-size: .84rem;
  font-weight: 600; background: var(--tint); color: var(--tone) }
.badge.quiet { color: var(--quiet); font-weight: 400 } .badges .badge { font-size: .95rem }
.note { margin: .8rem 0; padding: .65rem .95rem; border-radius: 8px; background: var(--tint);
  border-left: 4px solid var(--tone) }
.note p, td p { margin: .15rem 0 } .note button { margin-top: .4rem }
.note a { color: var(--tone); font-weight: 600 }
.cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)); gap: .8rem;
  list-style: none; margin: 0 0 1rem; padding: 0 }
.cards li > * { display: block; height: 100%; padding: .85rem 1.1rem; background: #fff;
  border: 1px solid var(--line); border-radius: 10px; color: var(--quiet); text-decoration: none }
.cards li > :not(.plain) { box-shadow: inset 0 3px var(--tone) }
.cards a:hover { border-color: var(--tone) }
.cards b { display: block; font-size: 1.9rem; line-height: 1.2; color: var(--tone) }

table { width: 100%; border-collapse: collapse }
th, td { padding: .55rem .9rem .55rem 0; text-align: left; vertical-align: baseline;
  border-top: 1px solid #e8edf0 }
thead th { border: 0; padding-top: 0; font-size: .8rem; color: var(--quiet); white-space: nowrap }
tbody th { font-weight: 600; min-width: 5.5rem; max-width: 18rem }
.rows td { min-width: 5rem } .rows td:first-of-type { max-width: 18rem }
.steps tbody th { min-width: 8.6rem } .steps .badge { white-space: nowrap }
.steps td:nth-of-type(3) { width: 31% } tbody th.quiet { font-weight: 400 }
.curves { display: flex; flex-wrap: wrap; gap: 1rem }
.curves figure { margin: 0; flex: 0 1 15rem } figcaption { font-weight: 600 }
.evaluation table { margin-top: 1rem }
caption { text-align: left; font-weight: 600; padding: .6rem 0 .3rem }
.figures td, .figures th + th { text-align: right; font-variant-numeric: tabular-nums }
.figures tbody th { font-weight: 400 }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .45rem 1.4rem;
  margin: .8rem 0 0; align-items: baseline }
dt { color: var(--quiet) } dd { margin: 0 }
.course { list-style: none; margin: 0; padding: 0 }
.course li { position: relative; padding: 0 0 .85rem 1.9rem }
.course li:last-child { padding-bottom: 0 } .course span { display: block; color: var(--quiet) }
.course li::before { content: ""; position: absolute; left: 0; top: .25rem; width: 1rem;
  height: 1rem; box-sizing: border-box; border: 2px solid #93a3ad; border-radius: 50% }
.course li:not(:last-child)::after { content: ""; position: absolute; left: 7px; top: 1.4rem;
  bottom: -.1rem; width: 2px; background: var(--line) }
.course .past::before { background: var(--accent); border-color: var(--accent) }
.course .now::before { border: 4px solid var(--accent) }
.course .ended::before { background: #93a3ad }
.course .later b { color: var(--quiet); font-weight: 400 }

button, .button, ::file-selector-button { display: inline-block; min-height: 2.4rem;
  padding: .42rem 1rem; border: 1px solid #aab8c0; border-radius: 7px; background: #fff;
  color: var(--ink); font: inherit; font-weight: 550; text-align: center; text-decoration: none;
  cursor: pointer }
button:hover, .button:hover { background: #eef3f5 }
.primary { background: var(--accent); border-color: var(--accent); color: #fff }
button.primary:hover, .primary:hover { background: var(--dark) }
::file-selector-button { margin-right: .8rem }
label, legend, summary { font-weight: 600 } label, label + small { display: block }
summary { cursor: pointer; color: var(--accent) } details .pair { margin-top: .8rem }
input, select, textarea { width: 100%; min-height: 2.4rem; margin-top: .25rem; padding: .4rem .6rem;
  border: 1px solid #7c8c96; border-radius: 7px; background: #fff; color: inherit; font: inherit }
input[type=file] { border: 0; padding: 0 } textarea { display: block; resize: vertical }
.fields { display: grid; grid-template-columns: minmax(0, 1fr); gap: 1.05rem; margin-top: 1.2rem }
fieldset { display: flex; flex-wrap: wrap; gap: .3rem 1.4rem; margin: 0; padding: 0; border: 0 }
legend { padding: 0; margin-bottom: .3rem }
.choice { display: flex; align-items: center; gap: .55rem; font-weight: 400; min-height: 1.6rem }
.choice input { flex: none; width: 1.15rem; height: 1.15rem; min-height: 0; margin: 0;
  accent-color: var(--accent) }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(15rem, 100%), 1fr));
  gap: 1.05rem }
.search { display: flex; flex-wrap: wrap; align-items: end; gap: .8rem }
.search > div { max-width: 100% } .search .wide { flex: 1 1 18rem }
.search label { font-size: .85rem }

@media (max-width: 52rem) {
  .columns { grid-template-columns: minmax(0, 1fr) }
  .top > div { gap: 0 .8rem } .top > div, main { padding-inline: .8rem }
  .top nav { order: 3; width: 100%; justify-content: space-between }
  .top nav a { padding-inline: .35rem }
  .panel { padding: 1rem } .cards { grid-template-columns: 1fr 1fr }
  .rows thead { display: none }
  .rows tr { display: block; padding: .7rem 0; border-top: 1px solid #e8edf0 }
  .rows tr:first-child { border: 0; padding-top: 0 }
  .rows th, .rows td, .rows td:first-of-type { display: block; max-width: none; padding: .12rem 0;
    border: 0 }
  .rows td, .rows td:first-of-type { display: grid; grid-template-columns: 6rem minmax(0, 1fr);
    justify-items: start }
  .steps td:nth-of-type(3) { width: auto } .steps .badge { white-space: normal }
  .rows td::before { content: attr(data-label); color: var(--quiet) }
  .figures thead th { white-space: normal }
}
"""
