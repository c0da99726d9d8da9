// Draws the figure of charts/scatter.py as a static Plotly plot. Streamlit calls this on every run.
export default function ({ parentElement, data }) {
  const root = parentElement.querySelector(".scatter");
  root.style.height = `${data.layout.height}px`;
  root.latestData = data;
  async function drawPlot() {
    await import(location.origin + data.plotlyPath);
    if (root.latestData !== data || !root.clientWidth) return;
    const font = { size: 13, family: getComputedStyle(root).fontFamily };
    await window.Plotly.react(root.firstChild, data.traces, { ...data.layout, font, width: root.clientWidth }, { staticPlot: true });
  }
  root.resizeObserver?.disconnect();
  root.resizeObserver = new ResizeObserver(drawPlot); // also fires once when it starts observing
  root.resizeObserver.observe(root);
}
