"""QGIS's proxy settings for the installer and the child process, and the download of pip."""

from __future__ import annotations

import hashlib
from pathlib import Path
from urllib.parse import quote

from osgeo import gdal
from qgis.core import (
    QgsBlockingNetworkRequest,
    QgsFeedback,
    QgsNetworkAccessManager,
    QgsProcessingException,
)
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtNetwork import QNetworkProxy, QNetworkProxyQuery, QNetworkRequest

from himec_qgis.i18n import tr
from himec_qgis.runtime.program import raise_if_cancelled

PIP_WHEEL = (
    "https://files.pythonhosted.org/packages/44/3c/"
    "d717024885424591d5376220b5e836c2d5293ce2011523c9de23ff7bf068/pip-25.3-py3-none-any.whl"
)
PIP_SHA256 = (
    "9655943313a94722b7774661c21049070f6bbb0a1516bf02f7c8d5d9201514cd"  # pragma: allowlist secret
)


def proxy_variables() -> dict[str, str]:
    """Return QGIS's proxy as variables, since other users can read a command line."""
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.proxyFactory().queryProxy(QNetworkProxyQuery(QUrl(PIP_WHEEL)))[0]
    if not proxy.hostName():
        return {}
    if proxy.type() == QNetworkProxy.ProxyType.Socks5Proxy:
        raise QgsProcessingException(
            tr("The installer cannot use QGIS's SOCKS proxy; install from a folder of wheels.")
        )
    login = f"{quote(proxy.user(), '')}:{quote(proxy.password(), '')}@" if proxy.user() else ""
    address = f"http://{login}{proxy.hostName()}:{proxy.port()}"
    variables = {"http_proxy": address, "https_proxy": address}
    if direct := [QUrl.fromUserInput(each).host() for each in manager.noProxyList() if each]:
        variables["no_proxy"] = ",".join(direct)
    return variables


def get_gdal_proxy_variables() -> dict[str, str]:
    """Return the proxy options that QGIS sets for GDAL in its own process, as variables."""
    names = ("GDAL_HTTP_PROXY", "GDAL_HTTP_PROXYUSERPWD")
    return {name: value for name in names if (value := gdal.GetConfigOption(name))}


def download_pip(folder: Path, feedback: QgsFeedback) -> Path:
    request = QgsBlockingNetworkRequest()
    request.get(QNetworkRequest(QUrl(PIP_WHEEL)), False, feedback)
    raise_if_cancelled(feedback)
    content = bytes(request.reply().content())
    if hashlib.sha256(content).hexdigest() != PIP_SHA256:
        cause = request.errorMessage() or tr("it arrived damaged")
        raise QgsProcessingException(tr("pip cannot be downloaded: {}.").format(cause))
    wheel = folder / QUrl(PIP_WHEEL).fileName()
    wheel.write_bytes(content)
    return wheel
