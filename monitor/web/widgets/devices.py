"""Selects devices and areas. The URL holds the selection."""

import streamlit as st

from monitor.storage.devices import Device
from monitor.web.session import get_query_int, get_site
from monitor.web.site import SiteSnapshot
from monitor.web.url_state import render_url_multiselect


def render_area_filter(site: SiteSnapshot, width: int) -> list[str]:
    """Return the selected areas. An empty list means all."""
    if not site.areas:
        return []
    return render_url_multiselect(
        "Area", "area", site.areas, placeholder="All areas", label_visibility="collapsed", width=width
    )


def render_device_filter(site: SiteSnapshot) -> list[int]:
    """Return the ids of the selected devices. An empty list means all."""
    return render_url_multiselect(
        "Device",
        "device",
        site.devices,
        site.get_unique_title,
        placeholder="All devices",
        label_visibility="collapsed",
        width=260,
    )


def render_device_picker() -> Device:
    """Return the device in the URL parameter `id`, else the one last selected on any page, else the first."""
    site = get_site()

    def update_url() -> None:
        # The other parameters belong to the previous device.
        kept_parameters = {
            name: st.query_params[name]
            for name in ("tab", "view", "period", "scope", "search")
            if name in st.query_params
        }
        st.query_params.from_dict({"id": str(st.session_state["device_picker"]), **kept_parameters})

    candidate_ids = (get_query_int("id"), st.session_state.get("device_id"), *site.devices)
    device = next(site.devices[device_id] for device_id in candidate_ids if device_id and device_id in site.devices)
    # Streamlit deletes a widget's key on a page without that widget, so "device_id" keeps a copy.
    st.session_state["device_id"] = st.session_state["device_picker"] = device.id
    st.selectbox(
        "Device",
        site.devices,
        format_func=site.get_unique_title,
        key="device_picker",
        on_change=update_url,
        label_visibility="collapsed",
        width=260,
    )
    if get_query_int("id") != device.id:
        st.query_params["id"] = str(device.id)
    return device
