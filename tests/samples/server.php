<?php
// PHP's SoapServer over one of the two WSDLs. A job's id holds what the server decoded, so no state is needed.

function start($name, $tags) {
    if ($name === "refused") {
        throw new SoapFault("Server", "no such job");
    }
    return bin2hex($name . "|" . implode("|", (array) $tags));
}

class Jobs {
    function submit($job) {
        return ["id" => start($job->name, $job->tag)];
    }

    function login($user, $password) {
        if ($password !== "open sesame") {
            throw new SoapFault("Client", "wrong password");
        }
        return "token-of-" . $user;
    }

    function launch($token, $name, $tags) {
        if ($token !== "token-of-batch") {
            throw new SoapFault("Client", "not logged in");
        }
        return start($name, $tags);
    }

    function status($id) {
        $seen = hex2bin($id);
        return ["state" => str_starts_with($seen, "doomed") ? "ERROR" : "DONE", "seen" => $seen];
    }
}

$server = new SoapServer(__DIR__ . $_SERVER["REQUEST_URI"], ["cache_wsdl" => WSDL_CACHE_NONE]);
$server->setClass("Jobs");
$server->handle();
