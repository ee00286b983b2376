// The review page. Users' text enters the document only as text nodes.

const HEARTBEAT_MS = 2000;
const GLANCE_MS = 1000; // an answer that soon after an event was replaced was meant for the old one
const WORD_MS = 700; // a key that soon after a typed letter is part of the same word
const MOST_KEYS = 9;
const SHORT_TEXT = 280;
const UNREACHABLE = "The server does not answer. Is stream-nb review running? This page keeps trying.";

const $ = (id) => document.getElementById(id);
const tab = Math.random().toString(36).slice(2);
const session = {
  token: sessionStorage.getItem("token"),
  reviewer: localStorage.getItem("reviewer"),
  view: null,
  state: null, // the server's latest word
  card: null,
  revisits: false, // the card was opened from a list, and may have a label
  resumes: null, // the id to go back to after that
  cameFrom: "labelling",
  choices: [], // by number key
  matches: [],
  match: 0,
  done: [], // for undo: each answer's id, and this reviewer's label before it
  swappedAt: 0,
  typedAt: 0, // when a letter was last typed as text
  unsaved: null, // why the last answer failed
};

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A long name such as card_not_working may break after its underscores.
const isolated = (text) =>
  element("bdi", {}, ...text.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]).slice(0, -1));
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const agreement = ([agreed, of]) => (of ? `${percent(agreed / of)} of ${count(of)}` : "–");
const folded = (text) =>
  text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "").replace(/[\s_-]+/g, " ").trim();

// Talking to the server

async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  if (session.token) {
    headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(session.token))}`;
  }
  const sent = JSON.stringify({ reviewer: session.reviewer, ...body });
  const response = await fetch(path, { method: "POST", headers, body: sent, keepalive: !!body.leaves })
    .catch(() => Promise.reject(new Error(UNREACHABLE)));
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  if (response.status === 401 && reply) {
    const why = session.token ? "That token was refused." : "Whoever runs this page has it in review.token.";
    session.token = await ask("Token", why, "password");
    sessionStorage.setItem("token", session.token);
    return post(path, body);
  }
  throw new Error(reply?.error ?? `The server answered with status ${response.status}. Reload the page.`);
}

// Requests go one at a time. A key that comes during an action is dropped, since it was meant for
// an event that its reviewer has not seen.
let line = Promise.resolve();
let actions = 0;
let isBeating = false;

function inTurn(work) {
  line = line.then(work).catch((error) => showTrouble(error.message));
  return line;
}

async function act(work) {
  if (actions) return;
  actions += 1;
  document.body.ariaBusy = "true";
  await inTurn(work);
  document.body.ariaBusy = "false";
  actions -= 1;
}

async function heartbeat() {
  if (isBeating || actions || !session.view) return;
  isBeating = true;
  await inTurn(() => (session.view === "overview" ? loadOverview() : keepCard()));
  isBeating = false;
}

async function keepCard() {
  const held = session.card?.id;
  await visit({ holding: held, has_card: true, revisits: session.revisits });
  if (held && session.card?.id !== held && !session.state.is_loading) {
    Object.assign(session, { unsaved: null, swappedAt: Date.now() });
    showTrouble(null);
    say("That event was labelled, taken or erased elsewhere.");
  }
}

async function visit(wish) {
  const state = await post("next", { tab, server: session.state?.server, ...wish });
  session.state = { ...session.state, is_loading: false, ...state };
  $("title").textContent = state.title;
  showTrouble(state.trouble);
  if (!state.is_loading) {
    if (state.card || !state.holding) showCard(state.card, !!wish.revisits && state.holding === wish.holding);
    showProgress(state.progress);
    showRecent(state.recent);
  }
  showNotice(state);
}

// What a reviewer does

function answer(label) {
  const { card, swappedAt } = session;
  if (!card || Date.now() - swappedAt < GLANCE_MS) return;
  act(async () => {
    const before = card.label === null ? null : card.own_label;
    say("Saving…");
    await saving(() => post("labels", { id: card.id, label }));
    session.done.push({ id: card.id, before });
    say("Saved: ", isolated(label));
    await moveOn({});
  });
}

// The second half of a double click would land on the next event.
const clickToAnswer = (label) => (event) => event.detail > 1 || answer(label);

async function saving(request) {
  try {
    await request();
    session.unsaved = null;
  } catch (error) {
    say("Not saved.");
    session.unsaved = `Not saved: ${error.message.replace(" This page keeps trying.", "").replace(/(?<![.?])$/, ".")} Then try again.`;
    throw error;
  }
}

async function moveOn(wish) {
  const { resumes, revisits, cameFrom } = session;
  Object.assign(session, { resumes: null, cameFrom: "labelling", unsaved: null });
  showCard(null, false, true);
  await (revisits && cameFrom === "overview" ? show("overview") : visit({ holding: resumes, ...wish }));
}

function skip() {
  const { card, revisits } = session;
  if (!card) return;
  act(async () => {
    say(revisits ? "Left as it was." : "Skipped.");
    await moveOn(revisits && card.label !== null ? {} : { skip: card.id });
  });
}

function undo() {
  act(async () => {
    const last = session.done.at(-1) ?? session.state?.recent?.[0];
    if (!last) return say("There is no answer to undo.");
    const { id, before } = last;
    await saving(() => (before ? post("labels", { id, label: before }) : post("take-back", { id })));
    session.done.pop();
    say("Undone.");
    await open(id, !!before);
  });
}

async function open(id, revisits = true) {
  if (!session.revisits) session.resumes = session.card?.id;
  session.cameFrom = session.view;
  switchTo("labelling");
  await visit({ holding: id, revisits });
  $("event").focus();
}

async function show(view) {
  switchTo(view);
  if (view === "labelling") return visit({});
  showCard(null, false, true);
  await post("next", { tab, leaves: true });
  await loadOverview();
  $("doubts").querySelector("button")?.focus();
}

function switchTo(view) {
  session.view = view;
  for (const name of ["labelling", "overview"]) {
    $(name).hidden = name !== view;
    $(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
}

function ask(question, why, type = "text", value = "") {
  const { view } = session;
  switchTo(null);
  $("question").hidden = false;
  document.querySelector("nav").inert = true; // leaving would abandon whatever awaits the reply
  $("asked").textContent = question;
  $("why").textContent = why;
  Object.assign($("reply"), { type, value }).focus();
  return new Promise((resolve) => {
    $("question").onsubmit = (event) => {
      event.preventDefault();
      if (!$("reply").value.trim()) return;
      $("question").hidden = true;
      document.querySelector("nav").inert = false;
      switchTo(view);
      resolve($("reply").value.trim());
    };
  });
}

async function askName() {
  const name = await ask("Your name", "Your labels are stored under it.", "text", session.reviewer ?? "");
  localStorage.setItem("reviewer", name);
  Object.assign(session, { reviewer: name, done: [] });
  $("reviewer").textContent = name;
}

// Showing the event

function say(...words) {
  $("status").replaceChildren(...words);
}

function showTrouble(message) {
  const text = session.unsaved ?? message ?? "";
  if ($("trouble").textContent !== text) $("trouble").textContent = text;
  $("trouble").hidden = !text;
}

function showNotice({ is_loading, is_live, trouble, progress }) {
  let words = ["Loading the queue…", "A large one takes a minute. The page goes on by itself."];
  if (is_loading) {
    if (trouble) words = ["The queue cannot be read", "The message above says why. The page goes on by itself."];
  } else if (progress.skipped) {
    words = ["Only skipped events are left", "Another reviewer can take them, or you can see them again."];
  } else if (progress.unencoded) {
    words = ["Encoding the first events…", "The page goes on by itself."];
  } else if (progress.waiting) {
    words = ["Other reviewers have the last events", "If they leave one, it will appear here."];
  } else if (is_live) {
    words = ["Nothing is waiting", "Events appear here when they are audited, or decided as decision.otherwise."];
  } else {
    words = ["Every event has a label", "Check the doubted ones in the overview, or stop the server with Ctrl-C. Everything is saved."];
  }
  [$("notice-title").textContent, $("notice-text").textContent] = words;
  $("unskip").hidden = is_loading || !progress.skipped;
  $("notice").hidden = !!session.card;
  $("event").hidden = !session.card;
}

// While the next card is on its way, the old one stays in sight but takes no answer.
function showCard(card, revisits, isBrief = false) {
  Object.assign(session, { card, revisits });
  $("search").value = "";
  if (document.activeElement === $("search")) $("event").focus();
  if (isBrief) return;
  $("skip").disabled = $("search").disabled = !card;
  showChoices(card);
  for (const id of ["about", "texts", "fields", "legend"]) $(id).replaceChildren();
  if (!card) return;
  const about = [isolated(card.own_id.startsWith("sha:") ? "" : card.own_id)];
  if (card.tenant) about.push(element("b", {}, isolated(card.tenant)));
  if (card.time) about.push(new Date(1000 * card.time).toLocaleString([], { timeZoneName: "short" }));
  if (card.is_audited) about.push(element("b", {}, "Audit: the model's guess is hidden"));
  if (card.label !== null) {
    about.push(element("b", {}, "Labelled ", isolated(card.label), " by ", isolated(card.labelled_by.join(", "))));
  }
  $("about").append(...about.filter((part) => part.textContent !== "").flatMap((part, n) => (n ? [" · ", part] : [part])));
  for (const field of card.fields) showField(field, card.fields.length === 1);
  if (card.more_fields) $("fields").append(element("dt", {}, `and ${count(card.more_fields)} more fields`));
  if (!card.fields.length) $("texts").append(element("p", {}, "This event has no values. Skip it."));
  if ($("event").querySelector("mark")) {
    const [first, second] = card.guesses.map((guess) => isolated(guess.label));
    $("legend").append("Speaks for ", element("mark", {}, first), " or for ", element("mark", { className: "against" }, second));
  }
  $("event").hidden = false;
  $("event").scrollTop = 0;
  if (document.activeElement === document.body) $("event").focus();
}

function showField({ name, pieces, cut, is_text }, isAlone) {
  const marked = pieces.map(([text, side]) => (side ? element("mark", { className: side < 0 ? "against" : "" }, text) : text));
  if (!is_text && !isAlone) {
    $("fields").append(element("div", {}, element("dt", {}, isolated(name)), element("dd", {}, element("bdi", {}, ...marked))));
    return;
  }
  const text = element("div", { dir: "auto" }, ...marked);
  text.classList.toggle("short", text.textContent.length < SHORT_TEXT);
  $("texts").append(element("p", { className: "quiet" }, isolated(name)), text);
  if (cut) $("texts").append(element("p", { className: "quiet" }, `${count(cut)} more characters are not shown.`));
}

function showChoices(card) {
  const { classes = [], is_open } = session.state ?? {};
  const listsAll = card && !card.guesses.length && classes.length <= MOST_KEYS;
  const choices = listsAll ? classes.map((label) => ({ label, probability: null })) : card?.guesses ?? [];
  session.choices = choices.map((choice) => choice.label);
  $("guesses").classList.toggle("many", choices.length > 3);
  $("guesses").replaceChildren(...choices.map(({ label, probability }, place) => {
    const button = element("button", { onclick: clickToAnswer(label) }, element("kbd", {}, place + 1), isolated(label));
    if (probability !== null) {
      button.append(element("span", {}, percent(probability)));
      button.style.setProperty("--share", percent(probability));
    }
    return button;
  }));
  const kind = !classes.length ? "to name the first class" : is_open ? "to find a class, or add one" : "to find a class";
  $("search").placeholder = `Press / ${kind}`;
}

// Finding a class by typing

function showMatches() {
  const typed = $("search").value.trim();
  const { classes = [], is_open } = session.state ?? {};
  const wanted = folded(typed);
  const rank = (name) => (name === typed ? 0 : folded(name) === wanted ? 1 : folded(name).startsWith(wanted) ? 2 : 3);
  const found = classes
    .filter((name) => wanted.split(" ").every((word) => folded(name).includes(word)))
    .sort((one, other) => rank(one) - rank(other));
  const isNew = is_open && typed && !classes.some((name) => name.toLowerCase() === typed.toLowerCase());
  session.matches = isNew ? [...found, typed] : found;
  $("matches").replaceChildren(...session.matches.map((name, place) => {
    const words = place === found.length ? ["New class: ", isolated(name)] : [isolated(name)];
    return element("li", { id: `match-${place}`, role: "option", onclick: clickToAnswer(name) }, ...words);
  }));
  if (typed && !session.matches.length) $("matches").append(element("li", { className: "quiet" }, "No class has those letters."));
  showList($("matches").hasChildNodes());
  // Whoever types "spam" does not mean "not spam".
  const isOpposite = isNew && found.length && folded(found[0]).replace(/^(not|non|no) ?/, "") === wanted;
  selectMatch(isOpposite ? found.length : typed ? 0 : -1);
}

function showList(isShown) {
  $("matches").hidden = !isShown;
  $("search").ariaExpanded = String(isShown);
}

function selectMatch(place) {
  session.match = place;
  for (const option of $("matches").children) option.ariaSelected = String(option.id === `match-${place}`);
  $("search").setAttribute("aria-activedescendant", place < 0 ? "" : `match-${place}`);
  $(`match-${place}`)?.scrollIntoView({ block: "nearest" });
}

function searchKey(event) {
  const { matches, match } = session;
  // If the event is replaced in mid-word, the box loses the focus and the page gets the rest.
  session.typedAt = event.key.length === 1 ? Date.now() : 0;
  if (event.key === "Escape") $("event").focus();
  else if (event.key === "Enter" && !event.isComposing && match in matches) answer(matches[match]);
  else if (event.key === "ArrowDown") selectMatch((match + 1) % matches.length);
  else if (event.key === "ArrowUp") selectMatch((Math.max(match, 0) + matches.length - 1) % matches.length);
  else return;
  event.preventDefault();
}

// The side panels and the overview

function showProgress({ waiting, audits_waiting, unencoded, learned, yours, audit, curve }) {
  const rows = [["Waiting", count(waiting)]];
  if (audits_waiting) rows.push(["of which audits", count(audits_waiting)]);
  if (unencoded) rows.push(["of which still to be encoded", count(unencoded)]);
  rows.push(["Labelled by you", count(yours)], ["Labels in the model", count(learned)]);
  if (audit[1]) rows.push(["Right on the latest audits", agreement(audit)]);
  if (curve.length && waiting) rows.push(["Model's confidence", percent(curve.at(-1)[1])]);
  $("progress").replaceChildren(...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  $("curve").hidden = curve.length < 3;
  if (curve.length < 3) return;
  const [first, last] = [curve[0][0], curve.at(-1)[0]];
  const points = curve.map(([labels, share]) => `${(100 * (labels - first)) / (last - first)},${30 - 29 * share}`);
  $("curve").querySelector("polyline").setAttribute("points", points.join(" "));
  $("curve-caption").textContent = `Its mean confidence on the waiting events, from ${count(first)} to ${count(last)} labels. Only an audit measures accuracy.`;
}

// A list is drawn again only when it changes, so that it keeps the keyboard's focus.
function showLines(list, lines, draw) {
  const content = JSON.stringify(lines);
  if (list.shown === content) return;
  const focused = [...list.children].findIndex((own) => own.contains(document.activeElement));
  list.shown = content;
  list.replaceChildren(...lines.map(draw));
  list.children[Math.min(focused, lines.length - 1)]?.querySelector("button").focus();
}

function caseLine({ id, excerpt }, ...words) {
  const text = element("span", { className: "excerpt quiet", dir: "auto" }, excerpt);
  return element("li", {}, element("button", { onclick: () => act(() => open(id)) }, ...words, text));
}

function showRecent(recent) {
  showLines($("recent"), recent, (own) => caseLine(own, element("b", {}, isolated(own.label))));
  $("no-recent").hidden = recent.length > 0;
  $("undo").disabled = !recent.length && !session.done.length;
}

async function loadOverview() {
  const { reviewers, doubts } = await post("overview");
  showTrouble(null);
  showLines($("reviewers"), reviewers, (own) => {
    const figures = [count(own.labels), agreement(own.with_model), agreement(own.with_others)];
    const button = element("button", { onclick: () => undoAll(own), ariaLabel: `Undo all of ${own.name}` }, "Undo all");
    return element("tr", {}, element("th", {}, isolated(own.name)), ...[...figures, button].map((cell) => element("td", {}, cell)));
  });
  showLines($("doubts"), doubts, (own) => {
    const guess = own.guess ? [". The model says ", isolated(own.guess), ` (${percent(own.probability)})`] : [];
    return caseLine(own, element("b", {}, isolated(own.label)), " by ", isolated(own.labelled_by.join(", ")), ...guess);
  });
  $("no-doubts").textContent = doubts.length ? "" : "The model doubts none of the latest labels.";
}

function undoAll({ name, labels }) {
  if (!confirm(`Take back all ${count(labels)} labels of ${name}? This cannot be undone.`)) return;
  act(async () => {
    $("undone").textContent = "Undoing…";
    try {
      const { undone } = await post("undo", { of: name });
      $("undone").replaceChildren(`Took back ${count(undone)} labels of `, isolated(name), ".");
      session.done = [];
    } catch (error) {
      $("undone").textContent = `Not undone: ${error.message}`;
    }
    await loadOverview();
  });
}

// Keys

const focusSearch = () => $("search").focus();
const toggleView = () => act(() => show(session.view === "overview" ? "labelling" : "overview"));
const KEYS = {
  "/": focusSearch,
  s: skip,
  u: undo,
  r: () => $("recent").querySelector("button")?.focus(),
  escape: () => (session.revisits ? skip() : $("event").focus()),
};

function pageKey(event) {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey || !session.view) return;
  // On other layouts, the key's place stands in for a letter or a digit that it does not have.
  const place = event.code.replace(/^(Key|Digit|Numpad)/, "").toLowerCase();
  const key = /^[\w/]+$/.test(event.key) ? event.key.toLowerCase() : place;
  const item = event.target.closest(".lines li");
  let action = key === "o" ? toggleView : null;
  if (item && (key === "arrowdown" || key === "arrowup")) {
    action = () => item[key === "arrowup" ? "previousSibling" : "nextSibling"]?.firstChild.focus();
  } else if (event.repeat) {
    return;
  } else if (session.view === "labelling" && !action) {
    const choice = /^[1-9]$/.test(key) ? session.choices[key - 1] : undefined;
    action = choice === undefined ? KEYS[key] : () => answer(choice);
  }
  // Someone who types "refund" without the slash does not mean its U to undo an answer.
  const isInWord = Date.now() - session.typedAt < WORD_MS && event.key.length === 1 && key !== "/";
  if (session.view === "labelling" && (isInWord || (!action && /^\p{L}$/u.test(event.key)))) {
    session.typedAt = Date.now();
    say("Press / to type a class.");
    action = () => $("event").focus();
  }
  if (!action) return;
  event.preventDefault();
  action();
}

async function start() {
  for (;;) {
    try {
      const { name, is_vouched } = await post("hello");
      session.reviewer = is_vouched ? name : session.reviewer ?? name;
      Object.assign($("rename"), { hidden: false, disabled: is_vouched });
      break;
    } catch (error) {
      showTrouble(error.message);
      await new Promise((resolve) => setTimeout(resolve, HEARTBEAT_MS));
    }
  }
  if (!session.reviewer) await askName();
  $("reviewer").textContent = session.reviewer;
  await act(() => show("labelling"));
  setInterval(heartbeat, HEARTBEAT_MS);
}

document.addEventListener("keydown", pageKey);
addEventListener("pagehide", () => session.view && post("next", { tab, leaves: true }).catch(() => {}));
$("search").addEventListener("keydown", searchKey);
$("search").addEventListener("input", showMatches);
$("search").addEventListener("focus", showMatches);
$("search").addEventListener("blur", () => showList(false));
$("matches").addEventListener("click", () => (session.typedAt = 0));
$("matches").addEventListener("mousedown", (event) => event.preventDefault());
$("skip").onclick = skip;
$("undo").onclick = undo;
$("unskip").onclick = () => act(() => visit({ unskip: true }));
$("rename").onclick = () => act(() => askName().then(() => show(session.view)));
$("to-labelling").onclick = () => act(() => show("labelling"));
$("to-overview").onclick = () => act(() => show("overview"));
start();
