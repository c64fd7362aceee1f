"""MATANet: a shared ViT over the ROI and its context views, with taxonomic supervision."""

from mfpipe.recognizers.plugin import Plugin

_plugin = Plugin("mfpipe.recognizers.matanet.network:Matanet", is_convertible=True)
load, train, explain, quantize = _plugin.load, _plugin.train, _plugin.explain, _plugin.quantize
