"""SOAP: zeep reads the WSDL and renders each shape of message once; runs fill in that rendering."""
