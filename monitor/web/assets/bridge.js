// Browser code for every page; layout.py mounts it. It reports clicks in the templates' HTML to Python, stores the
// user's name in a cookie, preloads Plotly, and corrects Streamlit's scrolling, history and keyboard behaviour.
const COOKIE_MAX_AGE_SECONDS = 400 * 24 * 60 * 60; // the longest that browsers accept
const LOGIN_POLL_INTERVAL_MS = 500;
const QUEUE_SELECTOR = ".queue[role=list]";

// Streamlit calls this on every run.
export default function ({ data, setTriggerValue }) {
  if (data.userName !== null) {
    document.cookie = `${data.nameCookie}=${encodeURIComponent(data.userName)}; path=/; max-age=${COOKIE_MAX_AGE_SECONDS}; samesite=lax`;
  }
  import(location.origin + data.plotlyPath);

  // Replace the previous run's listener, so that a click uses the current `setTriggerValue`.
  window.monitorClickController?.abort();
  window.monitorClickController = new AbortController();
  document.addEventListener("click", (event) => handleClick(event, setTriggerValue), { signal: window.monitorClickController.signal });

  if (!window.monitorIsInitialized) {
    window.monitorIsInitialized = true;
    preserveQueueState();
    mergeHistoryEntries();
    guardShortcuts();
    commitFieldsBeforeClosing();
    attachSuggestions();
    acceptDecimalComma();
    scrollToTopOnEventChange();
    revealFieldErrors();
    reloadWhenSignedOut();
  }
}

// A link with `data-full-load` is left to the browser. One with `data-copy` is copied instead of followed.
function handleClick(event, setTriggerValue) {
  const target = event.target.closest(".pm :is(a[href], [data-bulk-action])");
  if (!target || "fullLoad" in target.dataset || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const checkboxes = [...document.querySelectorAll(".pm input[type=checkbox]")];
  const { bulkAction } = target.dataset;
  if ("copy" in target.dataset) {
    // navigator.clipboard exists only over HTTPS and on localhost.
    if (!navigator.clipboard) return prompt("The link", target.href);
    navigator.clipboard.writeText(target.href).then(() => (target.textContent = "Link copied"));
  } else if (bulkAction === "submit") {
    document.querySelector(QUEUE_SELECTOR).isSelectionSubmitted = true;
    setTriggerValue("checked", checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value));
  } else if (bulkAction === "group") {
    setTriggerValue("checked", target.value.split(" "));
  } else if (bulkAction) {
    checkboxes.forEach((checkbox) => (checkbox.checked = bulkAction === "all"));
  } else {
    if (!target.closest(".queue")) document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
    setTriggerValue("href", target.getAttribute("href"));
  }
}

// Each run replaces the queue's element. Copy its checked boxes and its scroll position to the new element, and scroll
// only as far as it takes to show the open event.
function preserveQueueState() {
  let queue = null;
  let scrollTop = 0;
  // A scroll event waits for the next frame, which on a busy computer may come after the run that a click starts.
  for (const type of ["scroll", "click"]) {
    document.addEventListener(type, (event) => queue?.contains(event.target) && (scrollTop = queue.scrollTop), true);
  }
  observePage(() => {
    const newQueue = document.querySelector(QUEUE_SELECTOR);
    if (!newQueue || newQueue === queue) return;
    const checkedBoxes = queue && !queue.isSelectionSubmitted ? [...queue.querySelectorAll("input:checked")] : [];
    const checkedIds = checkedBoxes.map((checkbox) => checkbox.value);
    queue = newQueue;
    queue.querySelectorAll("input").forEach((checkbox) => (checkbox.checked = checkedIds.includes(checkbox.value)));
    queue.onchange = () => (newQueue.isSelectionSubmitted = false);
    const item = queue.querySelector(".current");
    const [minScroll, maxScroll] = item ? [item.offsetTop + item.offsetHeight - queue.clientHeight, item.offsetTop] : [0, scrollTop];
    queue.scrollTop = Math.min(Math.max(scrollTop, minScroll), maxScroll);
  });
}

// Streamlit pushes a history entry for each change of the URL, up to four for one click. Push only the first change
// after a click or a key press, so that Back reverts one user action.
function mergeHistoryEntries() {
  let hasUserInput = false;
  for (const type of ["click", "keydown"]) window.addEventListener(type, () => (hasUserInput = true), true);
  const pushState = history.pushState.bind(history);
  history.pushState = (...entry) => {
    hasUserInput ? pushState(...entry) : history.replaceState(...entry);
    hasUserInput = false;
  };
}

function guardShortcuts() {
  // Block the verdict keys 1 to 6 and the undo key U while they auto-repeat or a dialog is open. They would act on an
  // event that the user has not seen.
  const handleKeyDown = (event) => {
    const isTyping = event.target.isContentEditable || event.target.matches("textarea, input:not([type=checkbox])");
    const isUnintended = event.repeat || document.querySelector("[data-testid=stDialog]");
    if (isUnintended && !isTyping && /^[1-6u]$/i.test(event.key)) event.stopPropagation();
  };
  window.addEventListener("keydown", handleKeyDown, true);
  // Enter removes the focus from the user's name and a verdict's fields, so that the next key is a shortcut again.
  const fieldSelector = ".st-key-name_field input, [class*=st-key-details-] input";
  document.addEventListener("keyup", ({ key, target }) => key === "Enter" && target.matches(fieldSelector) && target.blur());
}

// A text field sends its value on blur, or after a pause. Closing its popover would remove it before either happens.
function commitFieldsBeforeClosing() {
  const blurField = ({ type, key, target }) => {
    const field = document.activeElement;
    const isLeaving = type === "keydown" ? key === "Escape" : target !== field;
    if (isLeaving && field?.matches("[data-testid=stPopoverBody] [data-testid=stTextInput] input")) field.blur();
  };
  for (const type of ["keydown", "pointerdown"]) window.addEventListener(type, blurField, true);
}

// A text field offers the values of the <datalist> whose id is its label. Unlike a select box, it keeps typed text.
function attachSuggestions() {
  document.addEventListener("focusin", ({ target }) => {
    const listId = `suggestions-${target.ariaLabel}`;
    if (target.matches("input") && document.getElementById(listId)) target.setAttribute("list", listId);
  });
}

// A number field would drop the comma of "4,5" and save 45. Type a decimal point instead.
function acceptDecimalComma() {
  document.addEventListener("keydown", (event) => {
    if (event.key !== "," || !event.target.matches("input[type=number]")) return;
    event.preventDefault();
    document.execCommand("insertText", false, ".");
  }, true);
}

// When another event opens while its description is scrolled out of view, scroll the page to its top.
function scrollToTopOnEventChange() {
  let currentEventId;
  observePage(() => {
    const description = document.querySelector(".sentence");
    if (!description || description.dataset.event === currentEventId) return;
    currentEventId = description.dataset.event;
    const header = document.querySelector("[data-testid=stHeader]");
    if (description.getBoundingClientRect().top < header.offsetHeight) description.closest("[data-testid=stMain]").scrollTo(0, 0);
  });
}

// When a field's error appears, open the expander around it and scroll it into view.
function revealFieldErrors() {
  let previousText;
  observePage(() => {
    const error = document.querySelector(".field-error");
    if (error?.textContent === previousText) return;
    previousText = error?.textContent;
    error?.closest("details:not([open])")?.querySelector("summary").click();
    error?.scrollIntoView({ block: "nearest" });
  });
}

// The server closes the WebSocket when a login ends. Streamlit would keep the page visible and retry indefinitely, so
// reload on a 401 response, which leads to the sign-in page.
function reloadWhenSignedOut() {
  let isRequestPending = false;
  setInterval(async () => {
    if (isRequestPending || document.querySelector("[data-test-connection-state=CONNECTED]")) return;
    isRequestPending = true;
    const response = await fetch("_stcore/health").catch(() => null);
    isRequestPending = false;
    if (response?.status === 401) location.reload();
  }, LOGIN_POLL_INTERVAL_MS);
}

function observePage(callback) {
  new MutationObserver(callback).observe(document.body, { childList: true, subtree: true });
}
