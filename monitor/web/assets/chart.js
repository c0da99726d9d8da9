// Draws the figure of charts/figure.py as a static Plotly plot, and handles hover, drag and click itself.
// The x axis is in epoch seconds, so a drag selects the same times in every browser time zone.
// The tooltip is set as textContent, because Plotly's own hover labels would render links in users' text.
const MIN_DRAG_PIXELS = 5;
const HOVER_TOLERANCE_PIXELS = 4;
const NARROW_WIDTH_PIXELS = 560;
const TOOLTIP_OFFSET_PIXELS = 12;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const formatNumber = (value) => value.toLocaleString("en-GB", { maximumSignificantDigits: 5 });

// On a narrow screen, keep at most three time labels, and drop the bars' texts and the panels' subtitles.
function removeLongTexts({ traces, layout }) {
  const ticktext = layout.xaxis.ticktext.map((text, index) => (index % Math.ceil(layout.xaxis.ticktext.length / 3) ? "" : text));
  const annotations = layout.annotations.map((annotation) => ({ ...annotation, text: annotation.text.replace(/(?<=<\/b>).*/s, "") }));
  return {
    traces: traces.map((trace) => ({ ...trace, text: "" })),
    layout: { ...layout, xaxis: { ...layout.xaxis, ticktext }, annotations },
  };
}

// Streamlit calls this on every run with the same elements, so state that must outlive a run is kept on `root`.
export default function ({ parentElement, data, setTriggerValue }) {
  const [root, plot, crosshair, selection, tooltip, link] = [".chart", ".plot", ".crosshair", ".selection", ".tooltip", "a"].map(
    (selector) => parentElement.querySelector(selector),
  );
  const { margin, xaxis, height } = data.layout;
  const [startTime, endTime] = xaxis.range;
  root.style.height = `${height}px`;
  Object.assign(root.dataset, { start: startTime, end: endTime, left: margin.l, right: margin.r });

  root.latestData = data;
  async function drawPlot() {
    await import(location.origin + data.plotlyPath);
    if (root.latestData !== data) return; // calls that awaited the import can resume in any order
    const drawKey = `${data.checksum} ${root.clientWidth}`;
    if (root.drawKey === drawKey || !root.clientWidth) return;
    root.drawKey = drawKey;
    const font = { size: 13, family: getComputedStyle(root).fontFamily };
    const { traces, layout } = root.clientWidth < NARROW_WIDTH_PIXELS ? removeLongTexts(data) : data;
    await window.Plotly.react(plot, traces, { ...layout, font, width: root.clientWidth }, { staticPlot: true });
    if (root.drawKey === drawKey) root.dataset.drawn = data.chartId;
  }
  root.resizeObserver?.disconnect();
  root.resizeObserver = new ResizeObserver(drawPlot); // also fires once when it starts observing
  root.resizeObserver.observe(root);

  const getPlotWidth = () => root.clientWidth - margin.l - margin.r;
  const getPointerX = (event) => clamp(event.clientX - root.getBoundingClientRect().left, margin.l, margin.l + getPlotWidth());
  const getPointerY = (event) => event.clientY - root.getBoundingClientRect().top;
  const pixelToTime = (x) => startTime + ((x - margin.l) / getPlotWidth()) * (endTime - startTime);
  const getToleranceSeconds = () => (HOVER_TOLERANCE_PIXELS * (endTime - startTime)) / getPlotWidth();
  const findPanel = (event) => data.panels.find((panel) => getPointerY(event) <= panel.bottom);
  const timeFormat = new Intl.DateTimeFormat("en-GB", {
    timeZone: data.zone, weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", timeZoneName: "short",
  });
  const formatTimeAt = (x) => timeFormat.format(pixelToTime(x) * 1000);

  // Returns the hovered panel's bars at the pointer's time, nearest lane first.
  function findBars(event) {
    const [time, y, tolerance] = [pixelToTime(getPointerX(event)), getPointerY(event), getToleranceSeconds()];
    const bars = (findPanel(event)?.bars ?? []).filter((bar) => bar.start - tolerance <= time && time <= bar.end + tolerance);
    return bars.sort((a, b) => Math.abs(a.y - y) - Math.abs(b.y - y));
  }

  // Returns a line for each hovered bar, and for the nearest point of each trace that has `meta`.
  function getTooltipLines(event) {
    const time = pixelToTime(getPointerX(event));
    const traces = data.traces.filter((trace) => trace.meta && trace.yaxis === findPanel(event)?.axis);
    const valueLines = traces.flatMap(({ x, y, meta }) => {
      const getDistance = (index) => (y[index] === null ? Infinity : Math.abs(x[index] - time));
      const nearest = x.reduce((best, _, index) => (getDistance(index) < getDistance(best) ? index : best), 0);
      // Negated, so that the NaN distance of an empty trace is rejected too.
      if (!(getDistance(nearest) <= Math.max(meta.maxDistance, getToleranceSeconds()))) return [];
      const value = meta.scores
        ? `${formatNumber(meta.scores[nearest])}, threshold ${formatNumber(meta.thresholds[nearest])}`
        : formatNumber((meta.values ?? y)[nearest]);
      return [`${meta.name}: ${value} ${meta.unit}`];
    });
    return [...findBars(event).map((bar) => bar.tooltip), ...valueLines];
  }

  function resetPointerState() {
    root.dragStartX = null;
    crosshair.hidden = selection.hidden = tooltip.hidden = true;
  }
  root.onpointerleave = root.onpointercancel = resetPointerState;
  root.onpointerdown = (event) => {
    if (event.button || event.target === link) return;
    root.dragStartX = getPointerX(event);
    root.setPointerCapture(event.pointerId);
  };
  root.onpointermove = (event) => {
    const x = getPointerX(event);
    const [left, right] = [Math.min(root.dragStartX ?? x, x), Math.max(root.dragStartX ?? x, x)];
    crosshair.hidden = tooltip.hidden = false;
    selection.hidden = right - left < MIN_DRAG_PIXELS;
    crosshair.style.left = `${x}px`;
    Object.assign(selection.style, { left: `${left}px`, width: `${right - left}px` });
    tooltip.textContent = selection.hidden
      ? [formatTimeAt(x), ...getTooltipLines(event)].join("\n")
      : `${formatTimeAt(left)} –\n${formatTimeAt(right)}`;
    const tooltipLeft = x > root.clientWidth / 2 ? x - tooltip.offsetWidth - TOOLTIP_OFFSET_PIXELS : x + TOOLTIP_OFFSET_PIXELS;
    const tooltipTop = Math.min(getPointerY(event) + TOOLTIP_OFFSET_PIXELS, height - tooltip.offsetHeight);
    Object.assign(tooltip.style, { left: `${tooltipLeft}px`, top: `${tooltipTop}px` });
    root.style.cursor = findBars(event).some((bar) => bar.href) ? "pointer" : "";
  };
  root.onpointerup = (event) => {
    const [startX, endX] = [root.dragStartX, getPointerX(event)];
    if (startX == null) return;
    resetPointerState();
    const linkedBar = findBars(event).find((bar) => bar.href);
    if (Math.abs(endX - startX) >= MIN_DRAG_PIXELS) {
      setTriggerValue("dragged", [pixelToTime(startX), pixelToTime(endX)]);
    } else if (linkedBar) {
      link.setAttribute("href", linkedBar.href);
      link.click(); // bridge.js handles the click
    }
  };
}
